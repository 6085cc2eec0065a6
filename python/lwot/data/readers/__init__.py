"""Other people's files, as channels."""

from .channel import Channel, Clock
from .folders import Files
from .recording import Recording

__all__ = ["Channel", "Clock", "Files", "Recording"]
