"""Commands that use models."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import lwot

from ..errors import InputError, InputErrors
from ..files import locked
from ..outputs import check_output
from .options import AsJson, DeviceName, Force, app, printable, short_names

if TYPE_CHECKING:
    from ..data import DataFile
    from ..shm.monitor import Monitor

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from lwot train.")]
DataFiles = Annotated[list[Path], Argument(metavar="DATA...", help="Records of the model's structure.")]


@app.command()
def predict(
    model: ModelFile,
    data: DataFiles,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="The table to write: .csv, or .json.")
    ] = None,
    report: Annotated[bool, Option(help="Also write OUT.html.")] = True,
    as_json: AsJson = False,
    device: DeviceName = "cpu",
    force: Force = False,
) -> None:
    """Judge each record, and locate any damage. Several data sets are put in order of time."""
    from ..report import predictions
    from ..report.page import REPORT, write_page
    from ..report.verdicts import verdict_of
    from ..shm.history import follow
    from .terminal import progress_bar, say

    if output is None and not as_json:
        raise InputError("expected -o OUT.csv, or --json")
    loaded = lwot.load_model(model, device)
    page = None
    if output:
        if output.suffix.lower() == ".html":
            raise InputError(f"cannot write {output}: -o names the table, and the report goes beside it")
        kind = predictions.predictions_kind(loaded.scale.names)
        check_output(output, kind, model, *data, force=force)
        if report:
            # What follows the point in panel.january is part of the name.
            stem = output.stem if output.suffix.lower() in kind.suffixes else output.name
            page = output.with_name(f"{stem}.html")
            check_output(page, REPORT, model, *data, force=force)
    files: dict[str, DataFile | Path] = {}
    for name, path in short_names(data).items():
        files[name] = path
        with suppress(InputError):  # given the path, follow lists it among the refusals
            files[name] = _opened(path)
    with progress_bar("Predicting") as progress:
        history = follow(loaded, files, progress)
    if output:
        predictions.write_predictions(history, output, force)
    if page:
        from ..report.pages import structure_page

        write_page(structure_page(history, model.stem), page, force)
    if as_json:
        print(json.dumps(predictions.as_json(history), allow_nan=False))
    else:
        verdict, _, lead = verdict_of(history)
        say(f"{verdict}.", *lead, f"Wrote {output} and {page}" if page else f"Wrote {output}")
    if history.refusals:
        raise InputErrors("the data", history.refusals)


@app.command()
def baseline(
    model: ModelFile,
    data: Annotated[
        list[Path] | None, Argument(metavar="[DATA]...", help="Records of the model's structure.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="RECORD", help="Add this record, which you know to be sound, whatever its state."),
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="ID", help="Remove this baseline.")] = None,
    listed: Annotated[
        bool, Option("--list", help="Show the baselines, and the log of their changes.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, MODEL itself.")
    ] = None,
    force: Force = False,
) -> None:
    """Add the records that a model judges healthy to its baselines; or accept, list or remove some."""
    from ..report.pool import pool_tables
    from .terminal import print_table

    if accept and not data:
        raise InputError("--accept needs the data set that holds the record")
    if not (data or remove or listed):
        raise InputError("expected DATA to add, --remove ID or --list")
    refusals: list[str] = []
    if data or remove:
        monitor, refusals = _change_baselines(
            model, output or model, data or [], accept or [], remove or [], force
        )
    else:
        monitor = _monitor(model)
    if listed:
        for table in pool_tables(monitor.detector.pool):
            print_table(table, least_width=120)
    if refusals:
        raise InputErrors("the offer of baselines", refusals)


def _change_baselines(
    model: Path, output: Path, data: list[Path], accept: list[str], remove: list[str], force: bool
) -> tuple["Monitor", list[str]]:
    """The model that results, and why any records or files were refused."""
    from .terminal import say

    _monitor_to_change(model, output, data, force)  # so that a mistaken name leaves no lock file behind
    with locked(output):
        before = _monitor_to_change(model, output, data, force)
        monitor = before.without_baselines(remove) if remove else before
        monitor, refusals = _with_records(monitor, data, accept)
        changes = monitor.detector.pool.log[len(before.detector.pool.log) :]
        if changes or not refusals:
            monitor.save(output, force=True)  # it was checked above, under the same lock
            for change in changes:
                state = f", which was {change.state}" if change.state else ""
                say(f"{change.action.value.capitalize()} record {change.name}, id {change.id}{state}.")
            say(f"Wrote {output}.", *monitor.describe()[:2])
    return monitor, refusals


def _monitor_to_change(model: Path, output: Path, data: list[Path], force: bool) -> "Monitor":
    """The model, if the output may be written."""
    from ..shm.model_file import ANY_MODEL, model_superseded_by

    monitor = _monitor(model)
    is_in_place = output.exists() and output.samefile(model)
    kind = ANY_MODEL if is_in_place else model_superseded_by(monitor.contents()[0])
    check_output(output, kind, *data, force=force)
    return monitor


def _opened(path: Path) -> "DataFile":
    """Its remarks go to stderr, since stdout may hold JSON."""
    file = lwot.data.DataFile(path, keep_going=True)
    for remark in file.remarks:
        print(printable(remark), file=sys.stderr)
    return file


def _monitor(path: Path) -> "Monitor":
    from ..shm.monitor import Monitor

    model = lwot.load_model(path)
    if not isinstance(model, Monitor):
        raise InputError(f"{path} is of the paper's recipe, which keeps no baselines")
    return model


def _with_records(monitor: "Monitor", paths: list[Path], accept: list[str]) -> tuple["Monitor", list[str]]:
    """And why any records or files were refused."""
    from ..shm.baselines import named_records, offer

    files = {}
    refusals = []
    for name, path in short_names(paths).items():
        try:
            files[name] = _opened(path)
        except InputError as error:
            refusals.append(str(error))
    if accept and refusals:  # a name could be of a record in the file that failed
        raise InputErrors("the data", refusals)
    for name, rows in (named_records(files, accept) if accept else dict.fromkeys(files)).items():
        try:
            monitor, admissions = monitor.offered(*offer(name, files[name], rows), vouched=bool(accept))
            refusals += [admission.refusal for admission in admissions if admission.refusal]
        except InputError as error:
            refusals.append(f"{name}: {error}")
    return monitor, refusals
