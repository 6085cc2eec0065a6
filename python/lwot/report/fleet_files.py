"""The model, the table and the report of one structure of a fleet."""

import glob
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..data import Dataset
from ..errors import InputError
from ..files import FilePath, locked
from ..outputs import Kind, check_output, objection_to_replacing
from ..shm.history import History, follow
from ..shm.model import Model, load_model
from ..shm.model_file import ANY_MODEL, UNCHANGED_MODEL
from ..shm.monitor import Monitor
from .page import REPORT, write_page
from .pages import structure_page
from .predictions import predictions_kind, write_predictions


class StructureFiles:
    """They are NAME.safetensors, .csv and .html; or NAME.stale.csv and so on while the structure fails.

    With `keeps_baselines`, a new model takes over the changes that were made to the last one's baselines.
    """

    def __init__(
        self, folder: Path, name: str, label_names: Sequence[str], keeps_baselines: bool, force: bool
    ) -> None:
        self._name = name
        self._force = force
        self._model = folder / f"{name}.safetensors"
        self._table = folder / f"{name}.csv"
        self._report = folder / f"{name}.html"
        self._kinds: dict[Path, Kind] = {
            self._model: ANY_MODEL if keeps_baselines else UNCHANGED_MODEL,
            self._table: predictions_kind(label_names),
            self._report: REPORT,
        }

    def check(self, *inputs: FilePath) -> None:
        """Refuses, before the training, a run that would lose something whether it succeeds or fails."""
        for path, kind in self._kinds.items():
            check_output(path, kind, *inputs, force=self._force)
            if path.exists():
                stale_kind = UNCHANGED_MODEL if path == self._model else kind
                check_output(_stale(path), stale_kind, *inputs, force=self._force)

    def check_no_model_is_left_behind(self, target: Path, names: Collection[str]) -> None:
        """A target's name grows once another has its stem, and its added baselines must follow it."""
        if self._force or has_model(self._model.parent, self._name):
            return
        for earlier in self._model.parent.glob(f"*{glob.escape(target.stem)}*.safetensors"):
            name = earlier.stem.removesuffix(".stale")
            was_numbered = re.fullmatch(rf"\d+-{re.escape(target.stem)}", name)  # by version 0.2.0
            is_old_name = name not in names and (was_numbered or self._name.endswith(f"-{name}"))
            if is_old_name and (objection := objection_to_replacing(earlier, UNCHANGED_MODEL)):
                raise InputError(
                    f"{target} is now named {self._name}, and {earlier} may be its earlier model: "
                    f"{objection}. Give that file the name of its structure, such as {self._model.name}, or "
                    "go on without it with --force"
                )

    def write(self, model: Model, records: Dataset) -> History:
        with locked(self._model):
            check_output(self._model, self._kinds[self._model], force=self._force)
            model = self._with_earlier_changes(model)
            history = follow(model, {self._name: records})
            model.save(self._model, force=True)
        write_predictions(history, self._table, self._force)
        write_page(structure_page(history, self._name), self._report, self._force)
        for path, kind in self._kinds.items():
            if objection_to_replacing(_stale(path), kind) is None:
                _stale(path).unlink(missing_ok=True)
        return history

    def mark_stale(self) -> list[Path]:
        """Renames those that an earlier run wrote. Returns all that are stale."""
        with locked(self._model):
            for path in self._kinds:
                if path.exists():
                    path.replace(_stale(path))
        return [_stale(path) for path in self._kinds if _stale(path).exists()]

    def _with_earlier_changes(self, model: Model) -> Model:
        earlier = self._model if self._model.exists() else _stale(self._model)
        if not (isinstance(model, Monitor) and earlier.exists() and earlier.stat().st_size):
            return model
        try:
            return model.with_changes_of(load_model(earlier))
        except InputError:
            if self._force:
                return model
            raise


def has_model(folder: Path, name: str) -> bool:
    model = folder / f"{name}.safetensors"
    return model.exists() or _stale(model).exists()


def _stale(path: Path) -> Path:
    return path.with_suffix(f".stale{path.suffix}")
