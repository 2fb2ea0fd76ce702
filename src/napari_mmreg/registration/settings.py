"""The settings of a registration, shared by the API, the command line, the form and run.json."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from napari_mmreg.errors import InputError

Stage = Literal["rigid", "affine", "deformable"]
STAGES: tuple[Stage, ...] = get_args(Stage)
_METHOD_FIELDS = {"cosine_levels": "cosine", "solver": "bspline", "grid_spacing_mm": "bspline"}


class Settings(BaseModel):
    """A job's settings. A bad value raises an `InputError` that names it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            raise InputError(f"{first['loc'][0]}={first['input']!r}: {cause}" if first["loc"] else cause) from None


class RegistrationSettings(Settings):
    """Everything about a registration that is not an image, a transform or a trained model."""

    stages: tuple[Stage, ...] = Field(
        default=STAGES, description="Rigid turns and shifts; affine also scales and shears; deformable bends locally."
    )
    similarity: str = Field(default="auto", description="How to judge a match. 'auto' suits any pair of modalities.")
    smoothness: float = Field(
        default=1.0,
        ge=0.01,
        le=100,
        description="Higher gives a stiffer deformation; lower follows the images more closely.",
    )
    global_search: bool = Field(
        default=True,
        description="Let the rigid stage try all rotations and positions, in case the scans start far apart.",
    )
    deformation: Literal["bspline", "cosine"] = Field(
        default="bspline",
        description="B-splines follow fine detail. Cosine grids give a coarse warp with few parameters.",
    )
    cosine_levels: int = Field(
        default=4, ge=1, le=4, description="Each level of cosine grids halves the size of what can move."
    )
    solver: Literal["trws", "fastpd"] = Field(
        default="trws", description="Solver of the search for large displacements: message passing or Fast-PD."
    )
    grid_spacing_mm: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="Distance between the finest control points. By default it follows the voxel size."
    )
    seed: int = Field(default=0, ge=0, description="The same seed gives the same result.")

    @field_validator("stages", mode="before")
    @classmethod
    def _split(cls, stages: Any) -> Any:
        return [stage.strip().lower() for stage in stages.split(",")] if isinstance(stages, str) else stages

    @field_validator("stages")
    @classmethod
    def _ordered(cls, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        if not stages or stages != tuple(stage for stage in STAGES if stage in stages):
            raise ValueError(f"choose one or more of {', '.join(STAGES)}, in that order")
        return stages

    def unused(self) -> dict[str, str]:
        """The fields that these stages would not use, and what each needs."""
        method = self.deformation if "deformable" in self.stages else None
        if method is None:
            return dict.fromkeys(("smoothness", "deformation", *_METHOD_FIELDS), "the deformable stage")
        return {name: f"deformation={needed!r}" for name, needed in _METHOD_FIELDS.items() if needed != method}

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        for name, need in self.unused().items():
            if (value := getattr(self, name)) != (default := RegistrationSettings.model_fields[name].default):
                raise ValueError(f"{name}={value!r} needs {need}; add that, or leave it at {default!r}")
        return self
