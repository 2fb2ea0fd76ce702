"""A pair of images with all that goes with it, as file locations and in memory."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures, evaluate
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.files import StrPath, readable
from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.io import Labels, Points, Row, read_labels, read_mask, read_points, read_table, read_transform
from napari_mmreg.io.identity import digest
from napari_mmreg.io.images import find_image
from napari_mmreg.io.points import pair_points
from napari_mmreg.io.source import Notify, Source
from napari_mmreg.registration import Result, Verdict, judge
from napari_mmreg.registration.settings import Situation
from napari_mmreg.similarity import NAMES, Similarity
from napari_mmreg.similarity.models.model import load_model
from napari_mmreg.workflows.guides import first_guide, guides_of, point_digests
from napari_mmreg.workflows.register import register

SIDES = ("fixed", "moving")

_JACOBIAN_VOXELS = 5_000_000


class CaseFiles(BaseModel):
    """Where a case lies. The fields are a table's columns, and the options of `mmreg register`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    fixed: Path | None = None
    moving: Path | None = None
    fixed_series: int | None = Field(default=None, description="Which DICOM series of the fixed folder, from 1.")
    fixed_volume: int | None = Field(default=None, description="Which volume of a 4D fixed image, from 1.")
    moving_series: int | None = Field(default=None, description="Which DICOM series of the moving folder, from 1.")
    moving_volume: int | None = Field(default=None, description="Which volume of a 4D moving image, from 1.")
    fixed_mask: Path | None = Field(default=None, description="Only where this is not 0 does the fixed image count.")
    moving_mask: Path | None = Field(default=None, description="Only where this is not 0 does the moving image count.")
    initial: Path | None = Field(default=None, description="A transform, or a run's folder, to start from.")
    fixed_landmarks: Path | None = Field(
        default=None, description="Points that the registration must bring together..."
    )
    moving_landmarks: Path | None = Field(default=None, description="...with these, paired by name or order.")
    fixed_outlines: Path | None = Field(default=None, description="Outlines or strokes that guide the registration...")
    moving_outlines: Path | None = Field(default=None, description="...towards these, of the same structures.")
    fixed_labels: Path | None = Field(
        default=None, description="A segmentation of the fixed image, only to measure by."
    )
    moving_labels: Path | None = Field(
        default=None, description="A segmentation of the moving image, to measure by and warp."
    )
    fixed_points: Path | None = Field(default=None, description="Check points in the fixed image, only to measure by.")
    moving_points: Path | None = Field(
        default=None, description="Their partners in the moving image, paired by name or order."
    )

    @classmethod
    def from_row(cls, row: Row) -> Self:
        numbers = ("_series", "_volume")
        cells: dict[str, Any] = {
            name: row.integer(name) if name.endswith(numbers) else row.path(name) for name in cls.model_fields
        }
        return cls(**cells)

    def paths(self) -> dict[str, Path]:
        return {name: value for name, value in self if isinstance(value, Path)}

    def with_paths(self, change: Callable[[Path], Path]) -> Self:
        return self.model_copy(update={name: change(path) for name, path in self.paths().items()})

    def source(self, side: str) -> Source:
        """The "fixed" or the "moving" image, from its header."""
        if (path := getattr(self, side)) is None:
            raise InputError(f"the case has no {side} image; name its file")
        series, volume = getattr(self, f"{side}_series"), getattr(self, f"{side}_volume")
        return find_image(path, series, volume, f"--{side}-{{}}, or a table's column of that name")

    def load(self) -> "Case":
        """Read every file. What the readers have to tell the user is in the case's `notes`."""
        notes: list[str] = []
        sources = {side: self.source(side) for side in SIDES}
        parts: dict[str, Any] = {side: source.read(notes.append) for side, source in sources.items()}
        for role, path in self.paths().items():
            if role not in SIDES:
                parts[role] = read_part(role, path, parts, notes.append)
        told = tuple(without_folders(note, self) for note in notes)
        return Case(**parts, files=self.with_paths(Path.absolute), sources=sources, notes=told)


def read_part(role: str, path: Path, scans: Mapping[str, Image], notify: Notify) -> Image | Points | Transform:
    """Read the file for a field of `CaseFiles`, given the "fixed" and the "moving" image."""
    if role == "initial":
        return read_transform(path, (scans["fixed"], scans["moving"]))
    side, _, kind = role.partition("_")
    if kind in ("landmarks", "points"):
        return named_points_on(scans[side], path)
    return (read_mask if kind == "mask" else read_labels)(path, notify, like=scans[side])


def without_folders(text: str, files: CaseFiles) -> str:
    """A message with each of the files called by its name alone: folders are often named after patients."""
    for path in files.paths().values():
        folders = [part.strip("/\\") for part in path.absolute().parent.parts]
        names = "|".join(map(re.escape, sorted({*folders, *path.parent.parts, "..", "."}, key=len, reverse=True)))
        text = re.sub(rf"(?:(?:{names})[/\\])+(?={re.escape(path.name or '/')})", "", text)
    return readable(text)


def read_cases(table: StrPath) -> list[Row]:
    """The rows of a table of pairs. See `CaseFiles` for its columns."""
    rows = read_table(table, ("fixed", "moving"), ("id", "situation", *CaseFiles.model_fields))
    for column in rows[0].cells.keys() - CaseFiles.model_fields.keys():
        for kind in ("mask", "labels", "points", "landmarks", "outlines"):
            if re.fullmatch(f"((fixed|moving)_?)?{kind.removesuffix('s')}s?(_?(fixed|moving))?", column):
                raise InputError(f"{table} has a column '{column}'; to use it, name it fixed_{kind} or moving_{kind}")
    for kind in ("points", "landmarks", "outlines"):
        for side, other in (("fixed", "moving"), ("moving", "fixed")):
            if f"{side}_{kind}" in rows[0].cells and f"{other}_{kind}" not in rows[0].cells:
                raise InputError(f"{table} has no column '{other}_{kind}' to go with '{side}_{kind}'; add it")
    return rows


def named_points_on(image: Image, path: Path) -> Points:
    """Read points that lie on an image. If many miss it, they are in other units or axes than their file states."""
    points = read_points(path, image.grid)
    indices = image.grid.to_index(points.positions)
    outside = np.count_nonzero(((indices < -1) | (indices > image.grid.shape)).any(axis=1))
    if outside > len(indices) / 4:
        raise InputError(
            f"{path} has {outside} of its {len(indices)} points outside {image.name}; "
            "name its columns x, y, z for LPS millimetres, r, a, s for RAS, or i, j, k for voxels"
        )
    return points


@dataclass(frozen=True, eq=False)
class Case:
    """See `CaseFiles` for the parts. Points are (count, n) arrays in LPS millimetres.

    They may be given as `Points`, which are paired by name.
    """

    fixed: Image
    moving: Image
    fixed_mask: Image | None = None
    moving_mask: Image | None = None
    initial: Transform | None = None
    fixed_landmarks: np.ndarray | None = None
    moving_landmarks: np.ndarray | None = None
    fixed_labels: Image | None = None
    moving_labels: Image | None = None
    fixed_points: np.ndarray | None = None
    moving_points: np.ndarray | None = None
    files: CaseFiles = CaseFiles()  # noqa: RUF009  (it is frozen)
    """Where the parts came from. A saved run holds a copy of each part that has no file."""
    notes: tuple[str, ...] = ()
    guided: Mapping[str, str] = field(default_factory=dict)
    """Why the "labels" or the "points" are no independent check, beyond what the case itself shows."""
    landmark_names: tuple[str, ...] = ()
    point_names: tuple[str, ...] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Of the "fixed" and the "moving" image, where they were read from files."""
    fixed_outlines: Image | None = None
    moving_outlines: Image | None = None

    def __post_init__(self) -> None:
        for image in (self.moving, self.fixed_mask, self.moving_mask, self.fixed_labels, self.moving_labels):
            if image is not None and image.ndim != self.fixed.ndim:
                raise InputError(
                    f"{self.fixed.name} is {self.fixed.ndim}D but {image.name} is {image.ndim}D; "
                    "use two slices or two volumes"
                )
        if (self.fixed_outlines is None) != (self.moving_outlines is None):
            raise InputError(
                "there are outlines for only one of the images; give both the fixed and the moving outlines"
            )
        for kind in ("landmarks", "points"):
            if any(isinstance(getattr(self, f"{side}_{kind}"), Points) for side in SIDES):
                self._pair(kind)
            counts = [
                0 if at is None else len(at) for at in (getattr(self, f"{side}_{kind}") for side in ("fixed", "moving"))
            ]
            if counts[0] != counts[1]:
                raise InputError(f"there are {counts[0]} fixed and {counts[1]} moving {kind}; each needs one partner")

    def _pair(self, kind: str) -> None:
        given = (getattr(self, f"{side}_{kind}") for side in SIDES)
        fixed, moving = (at if isinstance(at, Points) else Points(np.array([]) if at is None else at) for at in given)
        fixed, moving = pair_points(fixed, moving, kind)
        paired = {f"fixed_{kind}": fixed.positions, f"moving_{kind}": moving.positions}
        for name, value in {**paired, f"{kind[:-1]}_names": fixed.names or moving.names}.items():
            object.__setattr__(self, name, value)

    def register(self, **options: Any) -> Result:
        """`napari_mmreg.register` with this case's masks, start, landmarks and outlines, and with its notes."""
        if self.fixed_landmarks is not None and self.moving_landmarks is not None:
            options["landmarks"] = Points(self.fixed_landmarks, self.landmark_names), self.moving_landmarks
        if self.fixed_outlines is not None:
            options["outlines"] = self.fixed_outlines, self.moving_outlines
        options |= {"fixed_mask": self.fixed_mask, "moving_mask": self.moving_mask, "initial": self.initial}
        result = register(self.fixed, self.moving, **options)
        return replace(result, notes=self.notes + result.notes)

    def judge(self, transform: Transform, situation: Situation | None = None) -> Verdict:
        """`napari_mmreg.judge` with this case's masks. Scans that cannot be compared give no reason for trust."""
        masks: dict[str, Any] = {"fixed_mask": self.fixed_mask, "moving_mask": self.moving_mask}
        try:
            return judge(self.fixed, self.moving, transform, situation=situation, **masks)
        except InputError as error:
            return Verdict((f"It cannot be judged: {error}.",), 0.0)

    def why_guided(self, guides: Mapping[str, str] | None = None) -> dict[str, str]:
        """Why the "labels" and the "points" are no independent check of a run that had this case and these `guides`."""
        guides = {**guides_of(self.fixed_landmarks, (self.fixed_outlines, self.moving_outlines)), **(guides or {})}
        points = (
            "" if self.fixed_points is None or not guides else first_guide(guides, point_digests(self.fixed_points))
        )
        labels = next(filter(None, (self._why_labels_guided(side, guides) for side in SIDES)), "")
        reasons = {"labels": labels, "points": points, **self.guided}
        measured = {"labels": self.fixed_labels and self.moving_labels, "points": self.fixed_points is not None}
        return {kind: why for kind, why in reasons.items() if why and measured.get(kind)}

    def _why_labels_guided(self, side: str, guides: Mapping[str, str]) -> str:
        scan, labels, mask = (getattr(self, side + role) for role in ("", "_labels", "_mask"))
        if labels is None:
            return ""
        if guides and (why := first_guide(guides, [digest(labels.array)])):
            return why
        if isinstance(labels, Labels) and labels.predicted:
            return "a model predicted them"
        if np.array_equal(labels.array, scan.array):
            return "they are the images that were registered"
        masked = mask is not None and np.array_equal(labels.array != 0, mask.array != 0)
        return "they guided the run as a mask" * masked

    def evaluate(self, transform: Transform | None = None, guides: Mapping[str, str] | None = None) -> Figures:
        """The figures of a transform, or of the images as their headers place them. `guides` are its result's."""
        labelled = self.fixed_labels is not None and self.moving_labels is not None
        figures = evaluate(
            transform or LinearTransform.identity(self.fixed.ndim),
            self.fixed.grid[thinning(self.fixed.grid, _JACOBIAN_VOXELS)],
            fixed_labels=self.fixed_labels if labelled else None,
            moving_labels=self.moving_labels if labelled else None,
            fixed_points=self.fixed_points,
            moving_points=self.moving_points,
            images=(self.fixed, self.moving),
        )
        return replace(figures, guided=self.why_guided(guides)) if transform else figures


def similarity_from(text: str, swapped: bool | None = None) -> str | Similarity:
    """A built-in similarity's name, or the model in the file that `text` names. For `swapped` see `with_sides`."""
    if text.lower() in NAMES:
        if swapped is not None:
            raise InputError(f"{text} is no trained model, so it has no sides to keep or swap; leave that option out")
        return text.lower()
    if not Path(text).suffix and not Path(text).exists():
        raise InputError(f"there is no similarity called {text!r}; choose one of {', '.join(NAMES)}, or a model file")
    return load_model(text).with_sides(swapped=swapped)
