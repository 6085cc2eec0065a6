"""Errors whose message is meant for the user."""


class InputError(ValueError):
    """A file, an array or an option cannot be used, for the reason given."""


class DivergenceError(RuntimeError):
    """Training produced NaN or infinity."""
