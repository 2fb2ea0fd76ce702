"""Registering every pair in a table on Dask, so that a rerun does only what is left."""

import hashlib
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_mmreg import __version__
from napari_mmreg.errors import InputError, cause_of
from napari_mmreg.files import StrPath
from napari_mmreg.io import Row
from napari_mmreg.io.dicom import files_in
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.parallel import Progress, set_threads
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.similarity import NAMES
from napari_mmreg.workflows.cohorts.cluster import connected, run_each
from napari_mmreg.workflows.cohorts.outcomes import RESULTS, Outcome, check_summary, write_summary
from napari_mmreg.workflows.runs.cases import CaseFiles, read_cases, similarity_from
from napari_mmreg.workflows.runs.report import write_preview
from napari_mmreg.workflows.runs.run import (
    PREVIEW,
    WARPED,
    WARPED_LABELS,
    check_destination,
    read_record,
    run_case,
    save_run,
    with_earlier_review,
)


@dataclass(frozen=True)
class _Task:
    """All that a worker needs. It reads and writes the files itself, so only this and a sentence cross the network."""

    files: CaseFiles
    folder: Path
    settings: RegistrationSettings
    swapped: bool | None
    fingerprint: str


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
    """Register each row of a table into a folder of its own, and write results.csv and index.html beside them.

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
    outcomes = [Outcome(row, folder / name) for row, name in zip(rows, _folder_names(rows), strict=True)]
    model = [] if named else [Path(chosen.similarity)]
    waiting: list[tuple[Outcome, _Task]] = []
    for outcome in outcomes:
        try:
            files = CaseFiles.from_row(outcome.row).with_paths(Path.absolute)
            task = _Task(files, outcome.folder, chosen, swapped, _fingerprint(files, model, [dict(chosen), swapped]))
        except (InputError, OSError) as error:
            outcome.error = cause_of(error)
            continue
        if _is_done(task):
            outcome.finish(reused=True)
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
            outcome = waiting[index][0]
            outcome.error = cause
            if not cause:
                outcome.finish(reused=False)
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
    """Register one pair on a worker. Returns the cause of a failure, or nothing."""
    try:
        set_threads(threads)
        check_destination(task.folder, task.files, [PREVIEW])
        options = dict(task.settings) | {"similarity": similarity_from(task.settings.similarity, task.swapped)}
        run = run_case(task.files.load(), **options)
        save_run(with_earlier_review(run, task.folder), task.folder, task.fingerprint)
        write_preview(run, task.folder / PREVIEW)
    except Exception as error:
        return cause_of(error)
    return ""


def _folder_names(rows: list[Row]) -> list[str]:
    """Each row's id or, without one, a name that stays the same when other rows come, go or move."""
    names, seen = [], Counter[str]()
    for row in rows:
        images = [row.cells.get(side, "").replace("\\", "/") for side in ("fixed", "moving")]
        choices = [row.cells.get(name, "") for name in CaseFiles.model_fields if name.endswith(("series", "volume"))]
        stems = [Path(image).name.split(".")[0][:24] for image in images]
        wanted = row.text("id") or "-".join([*stems, _digest([*images, *choices])[:6]])
        name = re.sub(r"[^\w-]+", "_", wanted)[:60]
        seen[name.casefold()] += 1
        names.append(name if seen[name.casefold()] == 1 else f"{name}.{seen[name.casefold()]}")
    return names


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _fingerprint(files: CaseFiles, models: list[Path], settings: list[Any]) -> str:
    """Changes with the version, the settings, and the name, size or time of any file that a pair reads."""
    read = []
    for path in [*files.paths().values(), *models]:
        if not path.exists():
            raise InputError(f"{path} does not exist; paths are relative to the table")
        if path.suffix.lower() in (".mhd", ".nhdr"):  # whose voxels are in a file of the same stem
            read += sorted(file for file in path.parent.iterdir() if file.name.startswith(f"{path.stem}."))
        else:
            read += files_in(path) if path.is_dir() else [path]
    states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in read]
    return _digest([__version__, files.with_paths(Path.resolve).model_dump_json(), settings, states])


def _is_done(task: _Task) -> bool:
    outputs = [RUN_TRANSFORM, WARPED, PREVIEW, *[WARPED_LABELS] * (task.files.moving_labels is not None)]
    try:
        current = read_record(task.folder).fingerprint == task.fingerprint
    except InputError:
        return False
    return current and all((task.folder / name).is_file() for name in outputs)
