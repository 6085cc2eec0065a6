"""The file in which a search keeps its trials.

It is SQLite, whose lock, unlike a lock file, does not outlast a killed process.
"""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from ..files import explained
from ..outputs import Kind, WouldBeLost, check_output, objection_to_replacing


def _is_earlier_journal(path: Path) -> bool:
    """Optuna's own tables, in which each study is named by a checksum of what it searches."""
    with closing(sqlite3.connect(path)) as database:
        if database.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
            raise WouldBeLost("it is a corrupt database")
        names = [name for (name,) in database.execute("SELECT study_name FROM studies")]
    return all(re.fullmatch("[0-9a-f]{64}", name) for name in names)


JOURNAL = Kind("a journal of trials", (".trials", ".db", ".sqlite"), _is_earlier_journal)


def open_journal(path: Path, force: bool) -> Any:
    """Optuna's storage. With `force`, a file that cannot be gone on from gives way to an empty journal."""
    import optuna

    check_output(path, JOURNAL, force=force)
    if force and path.exists():
        path.chmod(path.stat().st_mode | 0o200)
        if objection_to_replacing(path, JOURNAL):
            path.unlink()
    with explained("a journal of trials", path):
        return optuna.storages.RDBStorage(
            "sqlite://", engine_kwargs={"creator": lambda: sqlite3.connect(path)}
        )
