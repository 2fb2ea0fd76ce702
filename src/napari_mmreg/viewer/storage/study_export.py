"""A whole study written at once: for each scan a run folder, with the report and what is carried either way."""

import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.parallel import Progress
from napari_mmreg.viewer.layers.images import modality_name
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.study import Use, names_of, positions
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.warping import warp
from napari_mmreg.workflows.cohorts.review import is_batch
from napari_mmreg.workflows.cohorts.summary import write_summary
from napari_mmreg.workflows.runs.record import PREVIEW, REPORT
from napari_mmreg.workflows.runs.run import Run, save_run

INVERSE, LABELS_BACK = "inverse.h5", "reference_labels_on_scan.nii.gz"
MASK, POINTS = "warped_mask.nii.gz", "warped_points.csv"
_ANY_USE: tuple[Use, ...] = ("constraint", "start", "check")


@dataclass(frozen=True)
class Export:
    """One scan's part."""

    run: Alignment
    folder_name: str
    write: Callable[[Path], None]


def recorded(workspace: Workspace, run: Alignment) -> Callable[[], Run]:
    """`snapshot` for a run as its folder and its report have it."""
    read = workspace.measurable(run)
    review = {name: getattr(run, name) for name in ("verdict", "note", "assessment", "edits")}
    return lambda: replace(Run.of(run.in_files(read()), run.file_result), **review)


def save_in(folder: Path, run: Run) -> None:
    """`save_run`. If the folder is a case of a batch, its pages, results.csv and the index follow."""
    from napari_mmreg.workflows.runs.report import write_report
    from napari_mmreg.workflows.runs.report_pictures import write_preview

    save_run(run, folder)
    if is_batch(folder.parent):
        write_preview(run, folder / PREVIEW)
        write_report(run, folder / REPORT)
        write_summary(None, folder.parent)


def plan(workspace: Workspace) -> list[Export]:
    """What there is to write now. Each `write` is for a worker."""
    if not (runs := chains.alignments(workspace)):
        raise InputError("No scan is aligned to the reference; click Register all first.")
    return [Export(run, _folder_name(number, run), _writer(workspace, run)) for number, run in enumerate(runs, 1)]


def _folder_name(number: int, run: Alignment) -> str:
    image = run.moving.image
    name = run.assessment.names[1] or modality_name(image.modality) or image.name.partition(".")[0]
    return f"{number}_{re.sub(r'[^a-zA-Z0-9-]+', '_', name)[:40]}".rstrip("_")


def _writer(workspace: Workspace, run: Alignment) -> Callable[[Path], None]:
    fixed, moving = workspace.layers_of(run)
    record, masks = recorded(workspace, run), workspace.owned([None, moving], "mask")
    pairs = () if fixed is None or moving is None else workspace.study.points(fixed, moving)

    def write(folder: Path) -> None:
        from napari_mmreg.workflows.runs.report import write_report

        saved = record()
        save_run(saved, folder)
        write_report(saved, folder / REPORT)
        back, grid = saved.result.transform.inverse(), saved.case.moving.grid
        io.write_transform(back, folder / INVERSE, grid)
        if (labels := saved.case.fixed_labels) is not None:
            io.write_labels(warp(labels, back, grid, labels=True, may_miss=True), folder / LABELS_BACK)
        for mask in masks(run).values():
            inside = mask.with_array(mask.as_mask().array.view("u1"))
            warped = warp(inside, run.transform, run.fixed.image.grid, labels=True, may_miss=True)
            io.write_labels(replace(run.fixed, image=warped).unmoved(), folder / MASK)
        if points := positions(pairs, *_ANY_USE):
            carried = back.map_points(run.moving.in_file(points[1]))
            io.write_points(io.Points(carried, names_of(pairs, *_ANY_USE)), folder / POINTS)

    return write


def check_free(folder: Path) -> None:
    """An export goes into a folder of its own, so that it replaces nothing and mixes with no earlier one."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; choose one that is, or type a new name.")


def write_all(exports: Sequence[Export], folder: Path, report: Callable[[Progress], None]) -> None:
    """Into a folder that passed `check_free`, as it will again after a failure or Cancel."""
    with ExitStack() as undo:
        for index, export in enumerate(exports):
            report(Progress(f"writing {export.folder_name}", index / len(exports)))
            (own := folder / export.folder_name).mkdir(parents=True)
            undo.callback(shutil.rmtree, own, ignore_errors=True)
            export.write(own)
        undo.pop_all()
