"""The settings of a registration, shared by the API, the command line, the form and run.json."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from napari_mmreg.errors import InputError

Stage = Literal["rigid", "affine", "deformable"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Situation = Literal["rigid", "same-person", "two-people"]
SITUATIONS = {
    "auto": "Let the scans decide",
    "rigid": "Same person, nothing bends",
    "same-person": "Same person, tissue moves",
    "two-people": "Different people",
}
"""Each choice of situation, in the user's words."""
_METHOD_FIELDS = {"cosine_levels": "cosine", "solver": "bspline", "grid_spacing_mm": "bspline"}
_DEFORMING = ("smoothness", "deformation", *_METHOD_FIELDS)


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

    situation: Literal["auto", "rigid", "same-person", "two-people"] = Field(
        default="auto", description="How the scans can differ. 'auto' takes the simplest that they support."
    )
    stages: tuple[Stage, ...] | None = Field(
        default=None,
        description="Rigid turns and shifts; affine also scales and shears; deformable bends locally. By default the "
        "situation chooses.",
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

    @field_validator("situation", mode="before")
    @classmethod
    def _spelt(cls, situation: Any) -> Any:
        return "-".join(situation.lower().replace("_", " ").split()) if isinstance(situation, str) else situation

    @field_validator("stages", mode="before")
    @classmethod
    def _split(cls, stages: Any) -> Any:
        return [stage.strip().lower() for stage in stages.split(",")] if isinstance(stages, str) else stages

    @field_validator("stages")
    @classmethod
    def _ordered(cls, stages: tuple[Stage, ...] | None) -> tuple[Stage, ...] | None:
        if stages is not None and (not stages or stages != tuple(stage for stage in STAGES if stage in stages)):
            raise ValueError(f"choose one or more of {', '.join(STAGES)}, in that order")
        return stages

    @property
    def may_deform(self) -> bool:
        return "deformable" in self.stages if self.stages else self.situation != "rigid"

    @property
    def must_deform(self) -> bool:
        """Whether the stages, the situation or a setting of the deformation asks for one."""
        changed = (getattr(self, name) != RegistrationSettings.model_fields[name].default for name in _DEFORMING)
        return self.may_deform and (self.stages is not None or self.situation != "auto" or any(changed))

    def unused(self) -> dict[str, str]:
        """The fields that this situation and these stages would not use, and what each needs."""
        if not self.may_deform:
            return dict.fromkeys(_DEFORMING, "the deformable stage" if self.stages else "a situation that bends")
        return {name: f"deformation={kind!r}" for name, kind in _METHOD_FIELDS.items() if kind != self.deformation}

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        if self.situation == "rigid" and self.may_deform:
            raise ValueError("situation='rigid' cannot have the deformable stage; leave out one or the other")
        for name, need in self.unused().items():
            if (value := getattr(self, name)) != (default := RegistrationSettings.model_fields[name].default):
                raise ValueError(f"{name}={value!r} needs {need}; add that, or leave it at {default!r}")
        return self
