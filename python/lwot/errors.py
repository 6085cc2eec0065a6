"""Errors whose message is meant for the user."""


class InputError(ValueError):
    """A file, an array or an option cannot be used, for the reason given."""


class DivergenceError(RuntimeError):
    """Training produced NaN or infinity."""


class InputErrors(InputError):
    """All the faults of one input, a line each."""

    def __init__(self, name: str, faults: list[str]) -> None:
        self.name, self.faults = name, list(dict.fromkeys(faults))
        super().__init__(name, self.faults)

    def lines(self) -> list[str]:
        return [f"{self.name} has {len(self.faults)} fault(s):", *(f"  {fault}" for fault in self.faults)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


class ConvergenceWarning(UserWarning):
    """A result is returned that misses its tolerance."""
