"""A manifest says which channel of which file is which path of which record.

Its cells (`sheet`) have their patterns expanded (`expansion`, `headers`) and are read as `rows`, by the
`layout` of its `columns`; `listing` does all that. The rows and any `logs` describe `records`, whose files
`source` reads.
"""

from .drafting import draft_manifest
from .source import Manifest

__all__ = ["Manifest", "draft_manifest"]
