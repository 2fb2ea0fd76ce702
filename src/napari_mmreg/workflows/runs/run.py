"""A finished registration with its figures and its review, and the folder that keeps it."""

import platform
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from napari_mmreg import __version__
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures
from napari_mmreg.files import StrPath, locked, readable, replace_together, staged
from napari_mmreg.geometry import Image, Transform
from napari_mmreg.io import Points, write_image, write_labels, write_points
from napari_mmreg.io.identity import file_digest
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.parallel import job
from napari_mmreg.registration import Result
from napari_mmreg.warping import looks_like_labels, warp
from napari_mmreg.workflows.runs.cases import Case, CaseFiles, without_folders
from napari_mmreg.workflows.runs.destinations import check_folder, check_replaceable, own_files
from napari_mmreg.workflows.runs.facts import Assessment, Decision, Edit
from napari_mmreg.workflows.runs.inputs import find_case, has_scans, traces
from napari_mmreg.workflows.runs.record import (
    LEARNED,
    PREVIEW,
    RECORD,
    REPORT,
    WARPED,
    WARPED_LABELS,
    WARPED_SEGMENTS,
    Record,
    parse,
    read_record,
    write_record,
)

_EARLIER = "An earlier result"
_KEPT = ("before", "after", "verdict", "note", "versions", "assessment", "edits")


def current_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "SimpleITK", "nibabel")}
    return {"napari-mmreg": __version__, "Python": platform.python_version(), **libraries}


@dataclass(frozen=True, eq=False)
class Run:
    case: Case
    result: Result
    before: Figures
    after: Figures
    verdict: Decision | None = None
    note: str = ""
    versions: dict[str, str] = field(default_factory=current_versions)
    assessment: Assessment = field(default_factory=Assessment)
    edits: tuple[Edit, ...] = ()
    """What was changed by hand, in order."""

    @classmethod
    def of(cls, case: Case, result: Result) -> "Run":
        """Measure a result. `dataclasses.replace` adds a verdict, a note and an assessment."""
        return cls(case, result, case.evaluate(), case.evaluate(result.transform, result.guides))


def run_case(case: Case, **options: Any) -> Run:
    """Register and measure. Labels that cannot be compared are refused before the registration."""
    before = case.evaluate()
    result = case.register(**options)
    return Run(case, result, before, case.evaluate(result.transform, result.guides))


def with_earlier_review(run: Run, folder: Path, *, same_case: bool = False) -> Run:
    """The run with the review of the one that it is to replace. Of another result, a verdict is kept only as a note.

    A review of other scans may name another patient, so it is kept only if they are known to be the `same_case`.
    """
    try:
        earlier = parse(folder)
    except InputError:
        return run
    if earlier.inputs and not (same_case or has_scans(earlier, run.case)):
        return run
    if earlier.after.summary() == run.after.summary():
        return replace(run, verdict=earlier.verdict, note=earlier.note, assessment=earlier.assessment)
    if earlier.names == (run.case.fixed.name, run.case.moving.name):
        run = replace(run, assessment=earlier.assessment.withdrawn())
    if not earlier.verdict and (not earlier.note or earlier.note.startswith(_EARLIER)):
        return replace(run, note=earlier.note)
    return replace(run, note=f"{_EARLIER} was {earlier.verdict or 'reviewed'}. {earlier.note}".strip())


def save_run(run: Run, folder: StrPath, fingerprint: str = "", stamp: str = "") -> None:
    """Write transform.h5, warped.nii.gz and run.json, in place of any run that the folder holds.

    Only what a run wrote is replaced or removed. An adaptive run adds its model, which later runs of other kinds leave
    alone, as they may be using it. `fingerprint` and `stamp` are a batch's.
    """
    folder, case, result = Path(folder).absolute(), run.case, run.result
    check_folder(folder)
    with job(), staged(folder) as scratch:
        _write_outputs(run, scratch)
        copies = _write_copies(case, folder, scratch)
        kept = case.files.model_copy(update=dict.fromkeys(copies)).with_paths(Path.absolute)
        files = kept.model_copy(update=copies)
        written = {file.name: file_digest(file) for file in sorted(scratch.iterdir())}
        record = Record.of(
            result,
            files=files,
            inputs=traces(case, files, folder),
            names=tuple(readable(name) for name in (case.fixed.name, case.moving.name)),
            fixed_shape=result.fixed_grid.shape,
            fixed_affine=result.fixed_grid.affine.tolist(),
            earlier=any(source.earlier for source in case.sources.values()),
            fingerprint=fingerprint,
            stamp=stamp,
            **{name: getattr(run, name) for name in _KEPT},
        )
        with locked(folder):
            own = own_files(folder)
            stale = own & {REPORT, PREVIEW, WARPED_LABELS, WARPED_SEGMENTS} - written.keys()
            check_replaceable(folder, [RECORD, *written, *stale], own, kept)
            staying = {name: file_digest(folder / name) for name in own - {RECORD, *written, *stale}}
            write_record(record.model_copy(update={"outputs": staying | written}), folder, scratch / RECORD)
            replace_together(scratch, folder, stale)


def _write_outputs(run: Run, scratch: Path) -> None:
    case, result = run.case, run.result
    result.transform.save(scratch / RUN_TRANSFORM)
    onto, ids = (result.transform, result.fixed_grid), looks_like_labels(case.moving)
    (write_labels if ids else write_image)(warp(case.moving, *onto, labels=ids, may_miss=True), scratch / WARPED)
    if case.moving_labels is not None:
        write_labels(warped := warp(case.moving_labels, *onto, labels=True, may_miss=True), scratch / WARPED_LABELS)
        if getattr(warped, "overlaps", None):  # of which other programs see only the top in a NIfTI
            write_labels(warped, scratch / WARPED_SEGMENTS)
    if model := getattr(result, "model", None):
        model.save(scratch / LEARNED)


def _write_copies(case: Case, folder: Path, scratch: Path) -> dict[str, Path]:
    """Write each part of the case that has no file to `scratch`, and return where they will lie in `folder`."""
    known, copies = case.files.paths(), {}
    if "initial" in known and known["initial"].resolve() in (folder.resolve(), folder.resolve() / RUN_TRANSFORM):
        del known["initial"]  # which this run is about to replace
    for name in CaseFiles.model_fields.keys() - known.keys():
        part = getattr(case, name, None)
        if isinstance(part, Image):
            copies[name] = f"input_{name}.nii.gz"
            (write_labels if name.endswith(("labels", "outlines")) else write_image)(part, scratch / copies[name])
        elif isinstance(part, Transform):
            copies[name] = f"input_{name}.h5"
            part.save(scratch / copies[name])
        elif part is not None:
            copies[name] = f"input_{name}.csv"
            names = case.landmark_names if name.endswith("landmarks") else case.point_names
            write_points(Points(part, names), scratch / copies[name])
    return {name: folder / file for name, file in copies.items()}


def load_run(folder: StrPath) -> Run:
    """Read a run and its inputs, which are known by what they hold. One that is gone or has changed is refused."""
    with locked(folder):
        record = read_record(folder)
        result = record.result_in(folder)
    case = find_case(record, Path(folder))
    warnings = tuple(without_folders(text, record.files) for text in result.warnings)  # format 1 named the folders
    grid = replace(result.fixed_grid, space=case.fixed.space)
    result = replace(result, warnings=warnings, fixed_grid=grid)
    return Run(case, result, **{name: getattr(record, name) for name in _KEPT})
