"""What a run's folder and a workspace both store about a run, beside its images and its transform."""

import base64
import datetime
import io
from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

import numpy as np
import PIL.Image
from pydantic import BaseModel, ConfigDict, Field

from napari_mmreg.evaluation.pose import probes
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.registration import Plan, RegistrationSettings, Result
from napari_mmreg.registration.settings import Settings

Decision = Literal["accepted", "rejected"]
"""The reviewer's verdict, as against the program's."""

LEVELS = {
    0: "The whole scan is aligned",
    1: "The region of interest is aligned",
    2: "Usable, with a risk of deformation",
    3: "Usable for diagnosis only",
    4: "Not acceptable",
}
"""The accuracy levels of AAPM TG-132."""
MOST_PICTURES = 24

_PICTURE_PIXELS = 1200


def verdict_text(reasons: Sequence[str]) -> str:
    """The program's own verdict, in the same words wherever it appears."""
    return "Not reliable: do not trust this result" if reasons else "Reliable: no sign of failure was found"


def jpeg(picture: np.ndarray, comment: str = "") -> bytes:
    stream = io.BytesIO()
    PIL.Image.fromarray(picture).save(stream, "JPEG", quality=88, subsampling=0, comment=comment)
    return stream.getvalue()


class Picture(Settings):
    """A snapshot that the reviewer picked."""

    caption: str = ""
    jpeg_base64: str = Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$", repr=False)

    @classmethod
    def of(cls, colours: np.ndarray, caption: str = "") -> Self:
        """From RGB or RGBA bytes, such as napari's screenshot."""
        picture = PIL.Image.fromarray(colours).convert("RGB")
        picture.thumbnail((_PICTURE_PIXELS, _PICTURE_PIXELS))
        return cls(caption=caption, jpeg_base64=base64.b64encode(jpeg(np.asarray(picture))).decode())


class Tolerances(Settings):
    """What the report holds each structure and check point to."""

    distance_mm: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="For mean surface distance and check points. By default, the largest voxel side."
    )
    dice: float = Field(default=0.8, ge=0, le=1, description="The least Dice of a structure.")
    volume_percent: float = Field(default=10.0, gt=0, description="The most that a structure's volume may change.")

    def for_scans(self, *scans: Image) -> Self:
        """With the distance filled in."""
        voxel_mm = max(scan.grid.spacing_mm.max() for scan in scans)
        return self.model_copy(update={"distance_mm": self.distance_mm or float(f"{voxel_mm:.3g}")})


class Assessment(Settings):
    """The reviewer's part of a report after AAPM TG-132, beside the verdict and the note."""

    reviewer: str = ""
    date: datetime.date | None = None
    level: Annotated[int, Field(ge=0, le=4)] | None = None
    """A key of `LEVELS`."""
    names: tuple[str, str] = ("", "")
    """What the report calls the fixed and the moving scan, in place of their files' names."""
    tolerances: Tolerances = Tolerances()
    pictures: tuple[Picture, ...] = Field(default=(), max_length=MOST_PICTURES)

    def withdrawn(self) -> Self:
        """What still holds once the result has changed: the names and the tolerances."""
        return type(self)(names=self.names, tolerances=self.tolerances)


class Edit(Settings):
    """A change by hand."""

    how: str
    """In words, such as "corrected with 2 pairs of points"."""
    mean_mm: float
    most_mm: float
    """How far it moved the alignment, over the fixed image."""

    @classmethod
    def between(cls, how: str, before: Transform, after: Transform, grid: Grid) -> Self:
        points = probes(grid, 24 if grid.ndim == 3 else 96)
        moves_mm = np.linalg.norm(after.map_points(points) - before.map_points(points), axis=1)
        return cls(how=how, mean_mm=moves_mm.mean(), most_mm=moves_mm.max())


class RunFacts(BaseModel):
    """A `Result` without its transform and grid, and what people did with it. Later fields have defaults."""

    model_config = ConfigDict(allow_inf_nan=False)

    settings: RegistrationSettings | None
    """None if the transform came from another tool."""
    seconds: float
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    plan: Plan | None = None
    reason: str = ""
    score: float | None = None
    guides: dict[str, str] = {}
    verdict: Decision | None = None
    note: str = ""
    assessment: Assessment = Assessment()
    edits: tuple[Edit, ...] = ()

    @classmethod
    def of(cls, result: Result, **others: Any) -> Self:
        """`others` are the remaining fields, a subclass's among them."""
        return cls(**({name: getattr(result, name) for name in _of_result()} | others))

    def result(self, transform: Transform, grid: Grid) -> Result:
        kept = {name: getattr(self, name) for name in _of_result()}
        kept["settings"] = self.settings or RegistrationSettings.model_construct()
        return Result(transform, grid, **kept)


def _of_result() -> list[str]:
    return [field.name for field in fields(Result) if field.name in RunFacts.model_fields]
