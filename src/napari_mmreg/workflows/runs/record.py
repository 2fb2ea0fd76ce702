"""run.json: what it holds, and reading and changing it."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, computed_field

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures
from napari_mmreg.evaluation.pose import probes
from napari_mmreg.files import StrPath, atomic, locked, unfinished
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.io import earlier_rules, read_transform
from napari_mmreg.io.identity import Identity, file_digest
from napari_mmreg.io.records import parse_record
from napari_mmreg.io.source import check_size, reading
from napari_mmreg.io.tables import read_text
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.registration import Result
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.facts import Assessment, Decision, RunFacts

RECORD, WARPED, WARPED_LABELS = "run.json", "warped.nii.gz", "warped_labels.nii.gz"
REPORT, PREVIEW, LEARNED = "report.html", "preview.jpg", "learned.mmreg"
WARPED_SEGMENTS = "warped_labels.seg.nrrd"
FORMAT = "napari-mmreg run"


class Trace(BaseModel):
    """How to find an input again, and know it."""

    model_config = ConfigDict(frozen=True)

    relative: str
    """The way to it from the run's folder."""
    identity: Identity | None = None
    """Of an image."""
    digest: str = ""
    """Of points, or of what a transform does."""


class Record(RunFacts):
    """What run.json holds. Format 1 has no `inputs` and no `outputs`."""

    format: str = FORMAT
    version: int = 2
    files: CaseFiles
    """Where the inputs lay. Paths within the run's folder are stored relative to it."""
    inputs: dict[str, Trace] = Field(default_factory=dict)
    outputs: dict[str, str] = Field(default_factory=dict)
    """The digest of each file that runs wrote into the folder."""
    names: tuple[str, str]
    """Of the fixed and the moving image, which a copy's file name does not tell."""
    before: Figures
    after: Figures
    fixed_shape: tuple[int, ...]
    fixed_affine: list[list[float]]
    versions: dict[str, str]
    earlier: bool = False
    """Whether its scans were read under `earlier_rules`, as those of format 1 all were."""
    fingerprint: str = ""
    """Of a batch's settings, model and version."""
    stamp: str = ""
    """Of the names, sizes and times of a batch's files. While it is the same, they need not be read."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reliable(self) -> bool:
        return not self.warnings

    @computed_field  # type: ignore[prop-decorator]
    @property
    def situation(self) -> str | None:
        return self.plan.situation if self.plan else None

    def grid_of(self, side: str) -> Grid | None:
        trace = self.inputs.get(side)
        return trace.identity.grid if trace and trace.identity else None

    @property
    def fixed_grid(self) -> Grid:
        known = self.grid_of("fixed")
        return Grid(self.fixed_shape, np.array(self.fixed_affine), space=known.space if known else None)

    def result_in(self, folder: StrPath) -> Result:
        """The result, with the transform in `folder`. It needs none of the images."""
        return self.result(read_transform(folder), self.fixed_grid)


def is_run(path: StrPath) -> bool:
    return Path(path, RECORD).is_file()


def rules_of(transform: Path, *paths: Path | None) -> AbstractContextManager[None]:
    """The rules to read further files by, so that they lie where a run's transform expects them.

    DICOM folders lie where they did, and are better sorted by today's.
    """
    record = read_record(transform) if is_run(transform) else None
    earlier = record is not None and (record.earlier or record.version == 1)
    return earlier_rules(earlier and any(path.is_file() for path in paths if path))


def parse(folder: StrPath) -> Record:
    """A folder's run.json with its paths made absolute, whether or not the run is whole."""
    path = Path(folder, RECORD)
    if not is_run(folder):
        raise InputError(f"{folder} holds no {RECORD}; choose a folder that `mmreg register` wrote")
    record = parse_record(path, read_text(path), Record)
    with reading(path):
        for grid in filter(None, (record.fixed_grid, record.grid_of("moving"))):
            check_size(path, grid.shape)
            if Image(np.broadcast_to(False, grid.shape), grid.affine, str(path)).has_channels:
                raise ValueError("fixed_shape and fixed_affine disagree")
    return record.model_copy(update={"files": record.files.with_paths(lambda file: Path(folder).absolute() / file)})


def read_record(folder: StrPath) -> Record:
    """`parse`, which refuses a run whose transform is not the one that run.json describes."""
    transform = Path(folder, RUN_TRANSFORM)
    with locked(folder):
        record = parse(folder)
        if unfinished(folder):
            raise InputError(f"{folder} is broken, as a save into it was cut short; register or save it again")
        if record.outputs and (not transform.is_file() or file_digest(transform) != record.outputs.get(RUN_TRANSFORM)):
            raise InputError(f"{transform} is missing, or is not the one that {RECORD} describes; register again")
    return record


def write_record(record: Record, folder: Path, path: Path) -> None:
    """Write to `path` the record of the run in `folder`."""
    files = record.files.with_paths(lambda file: file.relative_to(folder) if file.is_relative_to(folder) else file)
    # Python's own JSON keeps a path that is not UTF-8.
    stored = record.model_dump(mode="json", exclude={"files"})
    head = {name: stored[name] for name in ("format", "version", "reliable", "warnings", "situation", "reason")}
    text = json.dumps({**head, "files": dict(files), **stored}, indent=2, default=str, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def update_record(folder: StrPath, of: Transform | None = None, **changes: Any) -> Record:
    """Change fields of a saved run. With `of`, only if the folder still holds that transform."""
    with locked(folder):
        record = read_record(folder).model_copy(update=changes)
        points = probes(record.fixed_grid)
        if of and not np.allclose(of.map_points(points), read_transform(folder).map_points(points), atol=1e-3):
            raise InputError(f"{folder} now holds another result; open it again, or save this run elsewhere")
        with atomic(Path(folder, RECORD)) as scratch:
            write_record(record, Path(folder).absolute(), scratch)
    return record


def save_review(
    folder: StrPath,
    verdict: Decision | None,
    note: str,
    assessment: Assessment | None = None,
    *,
    of: Transform | None = None,
) -> Record:
    """Store the reviewer's verdict and note in a saved run and, if given, the assessment. See `update_record`."""
    if verdict not in (None, *get_args(Decision)) or not isinstance(note, str):
        raise InputError(f"a review is 'accepted', 'rejected' or None, and a text as its note, not {verdict, note}")
    return update_record(folder, of, verdict=verdict, note=note, **({"assessment": assessment} if assessment else {}))
