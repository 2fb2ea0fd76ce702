"""What `workspace.json` holds. Numbers that stand for an image, a layer, a model or a run are indices in its lists."""

from typing import Literal

from napari.utils.colormaps import ALL_COLORMAPS, AVAILABLE_COLORMAPS
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.viewer.state.study import Use
from napari_mmreg.workflows.runs.run import Verdict

_Matrix = list[list[float]]


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class Location(_Stored):
    path: str
    relative: str
    """From the workspace's folder, so that both can move together."""
    series: int | None
    volume: int | None
    checksum: int


class StoredImage(_Stored):
    name: str
    affine: _Matrix
    moved: _Matrix | None
    modality: str | None
    location: Location | None
    names: dict[int, str] | None
    """None unless it is a label map."""
    colours: dict[int, tuple[float, float, float]]


class StoredLayer(_Stored):
    image: NonNegativeInt
    visible: bool = True
    opacity: float = Field(1, ge=0, le=1)
    blending: Literal["translucent", "translucent_no_depth", "additive", "minimum", "opaque", "multiplicative"] = (
        "translucent"
    )
    contrast_limits: tuple[float, float] | None = None
    colormap: str | None = None

    @field_validator("contrast_limits")
    @classmethod
    def _rising(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        return limits if limits and limits[0] < limits[1] else None

    @field_validator("colormap")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        """The plugin that provided it may be gone."""
        return name if name in AVAILABLE_COLORMAPS or name in ALL_COLORMAPS else None


class StoredRun(_Stored):
    images: dict[Literal["fixed", "moving", "fixed_mask", "moving_mask"], NonNegativeInt]
    layers: tuple[NonNegativeInt | None, NonNegativeInt | None]
    similarity: NonNegativeInt | str
    """A model's index, or a name."""
    landmarks: tuple[_Matrix, _Matrix] | None
    title: str
    settings: RegistrationSettings | None
    seconds: float
    warnings: tuple[str, ...]
    verdict: Verdict | None
    note: str


class StoredModel(_Stored):
    name: str
    offered_as: str | None
    swapped: bool | None


class Header(_Stored):
    format: str = "napari-mmreg workspace"
    version: int = 1
    images: list[StoredImage] = []
    layers: list[StoredLayer] = []
    roles: dict[str, NonNegativeInt] = {}
    points: list[tuple[list[float], list[float], Use]] = []
    models: list[StoredModel] = []
    runs: list[StoredRun] = []
    shown: NonNegativeInt | None = None
