"""Other people's files, as channels."""

from .channel import Channel, Clock
from .recording import Files, Recording

__all__ = ["Channel", "Clock", "Files", "Recording"]
