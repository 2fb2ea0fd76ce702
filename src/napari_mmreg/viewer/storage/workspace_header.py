"""What `workspace.json` holds. Numbers that stand for an image, a layer, a model or a run are indices in its lists."""

from typing import Any, Literal

from napari.utils.colormaps import ALL_COLORMAPS, AVAILABLE_COLORMAPS
from pydantic import Field, NonNegativeInt, TypeAdapter, field_validator, model_validator

from napari_mmreg.io.identity import Location
from napari_mmreg.viewer.state.study_record import Stored, StoredPair, StudyRecord
from napari_mmreg.viewer.storage.locating import SampledLocation
from napari_mmreg.workflows.runs.facts import RunFacts

_Matrix = list[list[float]]


class StoredImage(Stored):
    name: str
    affine: _Matrix
    moved: _Matrix | None
    modality: str | None
    location: Location | SampledLocation | None
    earlier: bool = False
    """Whether its file is read by the rules of version 0.2.0."""
    calibrated: bool = True
    plane: tuple[_Matrix, Literal[0, 1, 2]] | None = None
    inverted: bool = False
    names: dict[int, str] | None
    """None unless it is a label map."""
    colours: dict[int, tuple[float, float, float]]


class StoredLayer(Stored):
    image: NonNegativeInt
    visible: bool = True
    opacity: float = Field(1, ge=0, le=1)
    blending: Literal["translucent", "translucent_no_depth", "additive", "minimum", "opaque", "multiplicative"] = (
        "translucent"
    )
    contrast_limits: tuple[float, float] | None = None
    contour: NonNegativeInt | None = None
    colormap: str | None = None
    guided: str | None = None
    painted: bool = False

    @field_validator("contrast_limits")
    @classmethod
    def _rising(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        return limits if limits and limits[0] < limits[1] else None

    @field_validator("colormap")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        """The plugin that provided it may be gone."""
        return name if name in AVAILABLE_COLORMAPS or name in ALL_COLORMAPS else None


class StoredRun(RunFacts, Stored):
    images: dict[
        Literal["fixed", "moving", "fixed_mask", "moving_mask", "fixed_outlines", "moving_outlines"], NonNegativeInt
    ]
    layers: tuple[NonNegativeInt | None, NonNegativeInt | None]
    similarity: NonNegativeInt | str
    """A model's index, or a name."""
    landmarks: tuple[_Matrix, _Matrix] | None
    title: str
    number: NonNegativeInt = 0
    links: tuple[NonNegativeInt, ...] = ()


class StoredModel(Stored):
    name: str
    offered_as: str | None
    swapped: bool | None


class Header(Stored):
    format: str = "napari-mmreg workspace"
    version: int = 2
    images: list[StoredImage] = Field(default_factory=list)
    layers: list[StoredLayer] = Field(default_factory=list)
    study: StudyRecord = StudyRecord()
    models: list[StoredModel] = Field(default_factory=list)
    runs: list[StoredRun] = Field(default_factory=list)
    shown: NonNegativeInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """It held the roles and the points of one pair."""
        if stored.get("version") != 1:
            return stored
        kept = {name: value for name, value in stored.items() if name not in ("roles", "points")}
        points = TypeAdapter(list[StoredPair]).validate_python(stored.get("points", []))
        images = [image | {"earlier": True} for image in stored.get("images", [])]
        return kept | {"study": StudyRecord.of_pair(stored.get("roles", {}), points), "images": images}
