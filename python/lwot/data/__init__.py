"""Data sets of Lamb-wave records, and their files."""

from .dataset import Dataset
from .storage import load, save

__all__ = ["Dataset", "load", "save"]
