"""A finished registration with its figures and its review, and the folder that keeps it."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from napari_mmreg import __version__
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures
from napari_mmreg.files import StrPath, atomic, staged
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.io import Points, read_transform, write_image, write_labels, write_points
from napari_mmreg.io.records import parse_record
from napari_mmreg.io.source import check_size, reading
from napari_mmreg.io.tables import read_text
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.parallel import job
from napari_mmreg.registration import RegistrationSettings, Result
from napari_mmreg.warping import looks_like_labels, warp
from napari_mmreg.workflows.adaptive import AdaptiveResult
from napari_mmreg.workflows.runs.cases import Case, CaseFiles
from napari_mmreg.workflows.runs.destinations import check_absent, check_folder, is_marked
from napari_mmreg.workflows.runs.facts import Assessment, Edit, Verdict

RECORD, WARPED, WARPED_LABELS = "run.json", "warped.nii.gz", "warped_labels.nii.gz"
REPORT, PREVIEW, LEARNED = "report.html", "preview.jpg", "learned.mmreg"

_FORMAT = "napari-mmreg run"
_EARLIER = "An earlier result"


def current_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "SimpleITK", "nibabel")}
    return {"napari-mmreg": __version__, "Python": platform.python_version(), **libraries}


@dataclass(frozen=True, eq=False)
class Run:
    case: Case
    result: Result
    before: Figures
    after: Figures
    verdict: Verdict | None = None
    note: str = ""
    versions: dict[str, str] = field(default_factory=current_versions)
    assessment: Assessment = field(default_factory=Assessment)
    edits: tuple[Edit, ...] = ()
    """What was changed by hand, in order."""

    @classmethod
    def of(cls, case: Case, result: Result) -> "Run":
        """Measure a result. `dataclasses.replace` adds a verdict and a note."""
        return cls(case, result, case.evaluate(), case.evaluate(result.transform))


def run_case(case: Case, **options: Any) -> Run:
    """Register and measure. Labels that cannot be compared are refused before the registration."""
    before = case.evaluate()
    result = case.register(**options)
    return Run(case, result, before, case.evaluate(result.transform))


class Record(BaseModel):
    """What run.json holds. Paths within the run's folder are stored relative to it."""

    format: str = _FORMAT
    version: int = 1
    files: CaseFiles
    names: tuple[str, str]
    """Of the fixed and the moving image, which a copy's file name does not tell."""
    settings: RegistrationSettings
    seconds: float
    warnings: tuple[str, ...]
    verdict: Verdict | None
    note: str
    before: Figures
    after: Figures
    fixed_shape: tuple[int, ...]
    fixed_affine: list[list[float]]
    versions: dict[str, str]
    fingerprint: str = ""
    """Of the inputs and settings, by which a batch knows that the run is up to date."""

    @property
    def fixed_grid(self) -> Grid:
        return Grid(self.fixed_shape, np.array(self.fixed_affine))

    def result(self, folder: StrPath) -> Result:
        """The result, with the transform in `folder`. It needs none of the images."""
        return Result(read_transform(folder), self.fixed_grid, self.settings, self.seconds, self.warnings)


def is_run(path: StrPath) -> bool:
    return Path(path, RECORD).is_file()


def _holds_our_run(folder: Path) -> bool:
    """Even one that has lost its record."""
    return is_marked(folder / RECORD, _FORMAT) or all((folder / name).is_file() for name in (RUN_TRANSFORM, WARPED))


def _check_inputs_stay(outputs: Iterable[Path], files: CaseFiles) -> None:
    replaced = {path.resolve() for path in outputs}
    for path in files.paths().values():
        if path.resolve() in replaced:
            raise InputError(f"{path} is an input, and saving the run would replace it; choose another folder")


def check_destination(folder: Path, files: CaseFiles, further: Iterable[str] = ()) -> None:
    """Refuse a folder that cannot take a run and `further` files, or could only by replacing the user's own."""
    check_folder(folder)
    _check_inputs_stay((folder / name for name in (WARPED, WARPED_LABELS, PREVIEW)), files)
    if not _holds_our_run(folder):
        check_absent(folder / name for name in (RECORD, RUN_TRANSFORM, WARPED, WARPED_LABELS, *further))


def with_earlier_review(run: Run, folder: Path) -> Run:
    """The run with the review of the one that it is to replace. Of another result, a verdict is kept only as a note."""
    try:
        earlier = read_record(folder)
    except InputError:
        return run
    if earlier.after == run.after:
        return replace(run, verdict=earlier.verdict, note=earlier.note)
    if not earlier.verdict and (not earlier.note or earlier.note.startswith(_EARLIER)):
        return replace(run, note=earlier.note)
    return replace(run, note=f"{_EARLIER} was {earlier.verdict or 'reviewed'}. {earlier.note}".strip())


def save_run(run: Run, folder: StrPath, fingerprint: str = "") -> None:
    """Write transform.h5, warped.nii.gz and run.json, in place of any run that the folder holds.

    An adaptive run adds its model, which later runs of other kinds leave alone, as they may be using it.
    """
    folder, case, result = Path(folder).absolute(), run.case, run.result
    check_folder(folder)
    stale = {REPORT, PREVIEW, WARPED_LABELS} if is_marked(folder / RECORD, _FORMAT) else set()
    # run.json moves into place last, so that it never describes files that are not there yet.
    with job(), atomic(folder / RECORD) as record, staged(folder) as scratch:
        result.transform.save(scratch / RUN_TRANSFORM)
        onto = result.transform, result.fixed_grid
        ids = looks_like_labels(case.moving)
        (write_labels if ids else write_image)(warp(case.moving, *onto, labels=ids, may_miss=True), scratch / WARPED)
        if case.moving_labels is not None:
            write_labels(warp(case.moving_labels, *onto, labels=True, may_miss=True), scratch / WARPED_LABELS)
            stale.discard(WARPED_LABELS)
        if isinstance(result, AdaptiveResult) and result.model:
            result.model.save(scratch / LEARNED)
        copies = _write_copies(case, folder, scratch)
        kept = case.files.model_copy(update=dict.fromkeys(copies))
        _check_inputs_stay((folder / name for name in stale | {file.name for file in scratch.iterdir()}), kept)
        saved = Record(
            files=kept.with_paths(Path.absolute).model_copy(update=copies),
            names=(case.fixed.name, case.moving.name),
            settings=result.settings,
            seconds=result.seconds,
            warnings=result.warnings,
            verdict=run.verdict,
            note=run.note,
            before=run.before,
            after=run.after,
            fixed_shape=result.fixed_grid.shape,
            fixed_affine=result.fixed_grid.affine.tolist(),
            versions=run.versions,
            fingerprint=fingerprint,
        )
        _write_record(saved, folder, record)
    for name in stale:
        (folder / name).unlink(missing_ok=True)


def _write_copies(case: Case, folder: Path, scratch: Path) -> dict[str, Path]:
    """Write each part of the case that has no file to `scratch`, and return where they will lie in `folder`."""
    known, copies = case.files.paths(), {}
    if "initial" in known and known["initial"].resolve() in (folder.resolve(), folder.resolve() / RUN_TRANSFORM):
        del known["initial"]  # which this run is about to replace
    for name in CaseFiles.model_fields.keys() - known.keys():
        part = getattr(case, name, None)
        if isinstance(part, Image):
            copies[name] = f"input_{name}.nii.gz"
            (write_labels if name.endswith("labels") else write_image)(part, scratch / copies[name])
        elif isinstance(part, Transform):
            copies[name] = f"input_{name}.h5"
            part.save(scratch / copies[name])
        elif part is not None:
            copies[name] = f"input_{name}.csv"
            write_points(Points(part), scratch / copies[name])
    return {name: folder / file for name, file in copies.items()}


def _write_record(record: Record, folder: Path, path: Path) -> None:
    files = record.files.with_paths(lambda file: file.relative_to(folder) if file.is_relative_to(folder) else file)
    text = record.model_copy(update={"files": files}).model_dump_json(indent=2)
    path.write_text(text + "\n", encoding="utf-8")


def read_record(folder: StrPath) -> Record:
    """A run's run.json, with its paths made absolute."""
    path = Path(folder, RECORD)
    if not is_run(folder):
        raise InputError(f"{folder} holds no {RECORD}; choose a folder that `mmreg register` wrote")
    record = parse_record(path, read_text(path), Record)
    with reading(path):
        check_size(path, record.fixed_shape)
        placed = Image(np.broadcast_to(False, record.fixed_shape), record.fixed_grid.affine, str(path))
        if placed.has_channels:
            raise ValueError("fixed_shape and fixed_affine disagree")
    return record.model_copy(update={"files": record.files.with_paths(lambda file: Path(folder).absolute() / file)})


def load_run(folder: StrPath) -> Run:
    """Read a run and its images. For the result alone, use `read_record(folder).result(folder)`."""
    record = read_record(folder)
    for name, path in record.files.paths().items():
        if not path.exists():
            raise InputError(f"{path} has moved; put it back, or correct '{name}' in {Path(folder, RECORD)}")
    case = record.files.load()
    fixed, moving = replace(case.fixed, name=record.names[0]), replace(case.moving, name=record.names[1])
    case = replace(case, fixed=fixed, moving=moving, notes=())  # the notes are among the result's warnings
    return Run(case, record.result(folder), record.before, record.after, record.verdict, record.note, record.versions)


def save_review(folder: StrPath, verdict: Verdict | None, note: str) -> None:
    """Store the reviewer's verdict and note in a saved run."""
    record = read_record(folder).model_copy(update={"verdict": verdict, "note": note})
    with atomic(Path(folder, RECORD)) as scratch:
        _write_record(record, Path(folder).absolute(), scratch)
