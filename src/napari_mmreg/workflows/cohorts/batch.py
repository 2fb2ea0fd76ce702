"""Registering every pair in a table on Dask, so that a rerun does only what is left."""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_mmreg import __version__
from napari_mmreg.errors import InputError, cause_of
from napari_mmreg.files import StrPath
from napari_mmreg.io.identity import file_digest, files_behind
from napari_mmreg.parallel import Progress, set_threads
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.similarity import NAMES
from napari_mmreg.workflows.cohorts.cluster import connected, run_each
from napari_mmreg.workflows.cohorts.outcomes import Outcome, digest_of, folder_names
from napari_mmreg.workflows.cohorts.summary import RESULTS, check_summary, write_summary
from napari_mmreg.workflows.runs.cases import SIDES, Case, CaseFiles, read_cases, similarity_from
from napari_mmreg.workflows.runs.destinations import check_destination
from napari_mmreg.workflows.runs.inputs import find_source, has_scans, is_same, traces
from napari_mmreg.workflows.runs.record import PREVIEW, REPORT, Record, read_record, update_record
from napari_mmreg.workflows.runs.report import write_report
from napari_mmreg.workflows.runs.report_pictures import write_preview
from napari_mmreg.workflows.runs.run import load_run, run_case, save_run, with_earlier_review

_UNCHANGED = "unchanged"


@dataclass(frozen=True)
class _Task:
    """All that a worker needs. It reads and writes the files itself, so only this and a sentence cross the network."""

    files: CaseFiles
    folder: Path
    settings: RegistrationSettings
    swapped: bool | None
    fingerprint: str
    """Of all that decides the result, the inputs aside."""
    stamp: str


def batch(
    table: StrPath,
    folder: StrPath,
    *,
    similarity: StrPath = "auto",
    swapped: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Register each row of a table into a folder of its own, with results.csv and index.html beside them.

    `similarity` is a name or a model's file; for `swapped` see `Model.with_sides`. Without the address of a
    `scheduler`, a local cluster of `workers` processes is started, so a script must call this under
    `if __name__ == "__main__"`. `threads` is for each pair. A failed pair does not raise: see its outcome's `error`.
    """
    folder, rows, similarity = Path(folder).absolute(), read_cases(table), os.fspath(similarity)
    named = similarity.lower() in NAMES
    similarity_from(similarity, swapped)
    chosen = RegistrationSettings(
        similarity=similarity.lower() if named else str(Path(similarity).absolute()), **settings
    )
    if scheduler and workers:
        raise InputError("workers sizes the local cluster, but a scheduler was given; leave out one of them")
    if Path(table).resolve() == (folder / RESULTS).resolve():
        raise InputError(f"{table} is the input, and the results would replace it; rename it, or choose another folder")
    check_summary(folder)
    outcomes = [Outcome(row, folder / name) for row, name in zip(rows, folder_names(rows), strict=True)]
    model = chosen.similarity if named else file_digest(Path(chosen.similarity))
    waiting: list[tuple[Outcome, _Task]] = []
    for outcome in outcomes:
        try:
            files = CaseFiles.from_row(outcome.row).with_paths(Path.absolute)
            of_row: dict[str, Any] = {"situation": outcome.row.text("situation") or chosen.situation}
            own = RegistrationSettings(**dict(chosen) | of_row)
            fingerprint = digest_of([__version__, dict(own) | {"similarity": model}, swapped])
            task = _Task(files, outcome.folder, own, swapped, fingerprint, _stamp(files))
        except (InputError, OSError) as error:
            outcome.error = cause_of(error)
            continue
        record = _earlier(task)
        if record and record.stamp == task.stamp and _is_whole(record, task) and not _missing_pages(task):
            outcome.record, outcome.reused = record, True
        else:
            waiting.append((outcome, task))

    def report() -> None:
        settled = sum(outcome.status != "not run" for outcome in outcomes)
        if progress:
            progress(Progress(f"{settled} of {len(outcomes)} pairs", settled / len(outcomes)))

    report()
    if not waiting:
        write_summary(outcomes, folder)
        return outcomes
    with ExitStack() as cleanup:  # which also runs after an interruption, last first
        cleanup.callback(_remove_leftovers, [task.folder for _, task in waiting])
        client, share = cleanup.enter_context(connected(scheduler, workers, len(waiting)))
        cleanup.callback(write_summary, outcomes, folder)
        for index, cause in run_each(client, _run, [(task, threads or share) for _, task in waiting], cancel):
            outcome, task = waiting[index]
            if cause in ("", _UNCHANGED):
                outcome.record, outcome.reused = _earlier(task), cause == _UNCHANGED
                cause = "" if outcome.record else f"its worker left no run in {task.folder}; all workers must share it"
            outcome.error = cause
            report()
    return outcomes


def _remove_leftovers(folders: list[Path]) -> None:
    """A worker that was stopped while it saved could not remove its scratch files."""
    for folder in folders:
        for scratch in folder.glob(".mmreg-*"):
            shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()  # if it is empty


def _run(task: _Task, threads: int | None) -> str:
    """Register one pair on a worker, unless its inputs hold what they did. Returns the cause of a failure, if any.

    A run of the same scans that no batch saved is the user's, and no rerun could repeat it.
    """
    try:
        set_threads(threads)
        check_destination(task.folder, task.files, [PREVIEW, REPORT])
        case, record = task.files.load(), _earlier(task)
        unchanged = record and _has_inputs(record, case, task) and _is_whole(record, task)
        if unchanged:
            update_record(task.folder, files=task.files, inputs=traces(case, task.files, task.folder), stamp=task.stamp)
        if unchanged := unchanged or (record and not record.fingerprint and has_scans(record, case)):
            run = load_run(task.folder) if _missing_pages(task) else None
        else:
            options = dict(task.settings) | {"similarity": similarity_from(task.settings.similarity, task.swapped)}
            run = with_earlier_review(run_case(case, **options), task.folder, same_case=True)
            save_run(run, task.folder, task.fingerprint, task.stamp)
        if run:
            write_preview(run, task.folder / PREVIEW)
            write_report(run, task.folder / REPORT)
    except Exception as error:
        return cause_of(error)
    return _UNCHANGED if unchanged else ""


def _earlier(task: _Task) -> Record | None:
    try:
        return read_record(task.folder)
    except InputError:
        return None


def _is_whole(record: Record, task: _Task) -> bool:
    """Whether a run has the task's settings, and all its files."""
    return record.fingerprint == task.fingerprint and all((task.folder / name).is_file() for name in record.outputs)


def _missing_pages(task: _Task) -> bool:
    return not all((task.folder / name).is_file() for name in (PREVIEW, REPORT))


def _has_inputs(record: Record, case: Case, task: _Task) -> bool:
    """Whether a run is of this very case. A row whose number has come to mean another series is refused."""
    same = {role: is_same(trace, getattr(case, role), record.fixed_grid) for role, trace in record.inputs.items()}
    for side in (side for side in SIDES if not same.get(side, True)):
        numbers = [f"{side}_series", f"{side}_volume"]
        if all(getattr(record.files, name) == getattr(task.files, name) for name in numbers):
            source = find_source(record, task.folder, side)
            if source and source.path.samefile(getattr(task.files, side)):
                raise InputError(
                    f"{case.sources[side].name} is now another scan, and the one that was registered is {source.name}; "
                    f"correct the row or, to register the other, delete {task.folder}"
                )
    return same.keys() == task.files.paths().keys() and all(same.values())


def _stamp(files: CaseFiles) -> str:
    """Changes with the choice of files, and with the name, size or times of any that a pair reads."""
    states = []
    for path in files.paths().values():
        if not path.exists():
            raise InputError(f"{path} does not exist; paths are relative to the table")
        for file in files_behind(path):
            state = file.stat()
            states.append((file.name, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return digest_of([dict(files.with_paths(Path.resolve)), states])
