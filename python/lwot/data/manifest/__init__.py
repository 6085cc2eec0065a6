"""A manifest says which channel of which file is which path of which record.

Its cells (`sheet`) have their patterns expanded (`patterns`, `headers`) and are read as rows (`rows`, by
`columns`, `cells` and `dates`). The rows and any `logs` describe `records`, whose files `source` reads.
"""

from .drafting import draft_manifest
from .source import Manifest

__all__ = ["Manifest", "draft_manifest"]
