"""The draft of a manifest as an output. Once anything is filled in, it is the user's."""

import csv
from pathlib import Path, PurePosixPath

from ..outputs import Kind, WouldBeLost

COMMENT = "# in the file"
_DRAFTED = ("file", "channel", "record", COMMENT)


def _is_unfilled_draft(path: Path) -> bool:
    with path.open(newline="", encoding="utf-8-sig") as stream:
        header = next(csv.reader([stream.readline(2**16)]))
        if header[-1] != COMMENT:
            return False
        for row in csv.DictReader(stream, header):
            is_filled = any(cell for column, cell in row.items() if column not in _DRAFTED)
            drafted_name = PurePosixPath(row["file"].lstrip("'")).stem
            if is_filled or PurePosixPath(row["record"].lstrip("'")).name != drafted_name:
                raise WouldBeLost("it is a draft that has been filled in")
    return True


DRAFT = Kind("a draft of a manifest", (".csv",), _is_unfilled_draft)
