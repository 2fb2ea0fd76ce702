"""Every choice of a registration, made in one place before the stages carry it out."""

from pydantic import BaseModel, ConfigDict

from napari_mmreg.registration.settings import Situation, Stage


class Plan(BaseModel):
    """What a run did, as `run.json` records it."""

    model_config = ConfigDict(frozen=True)

    situation: Situation
    stages: tuple[Stage, ...]
    voxel_mm: float
