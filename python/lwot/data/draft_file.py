"""The draft of a manifest as an output. Once anything is filled in, it is the user's."""

import csv
import os
from pathlib import Path, PurePosixPath

from ..outputs import Kind, WouldBeLost

COMMENT = "# in the file"  # in the draft of a pattern, the name of one file follows


def _is_unfilled_draft(path: Path) -> bool:
    with path.open(newline="", encoding="utf-8-sig") as stream:
        header = next(csv.reader([stream.readline(2**16)]))
        if not header[-1].startswith(COMMENT):
            return False
        to_fill = set(header[:-1]) - {"file", "channel", "record"}
        if not to_fill:
            raise WouldBeLost("it is a whole manifest, whose rows may have been edited")
        for row in csv.DictReader(stream, header, restkey="more cells"):
            if any(row.get(column) for column in (*to_fill, "more cells")) or _is_renamed(row, path):
                raise WouldBeLost("it is a draft that has been filled in")
    return True


def _is_renamed(row: dict[str, str], draft: Path) -> bool:
    """A record is drafted as its file's path within the folder, without the extension."""
    if "record" not in row:
        return False
    record = PurePosixPath(row["record"].lstrip("'")).parts
    file = Path(os.path.normpath(draft.absolute().parent / row["file"].lstrip("'"))).with_suffix("").parts
    return not record or file[-len(record) :] != record


DRAFT = Kind("a draft of a manifest", (".csv",), _is_unfilled_draft)
