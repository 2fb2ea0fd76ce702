"""The registration engine."""

from napari_mmreg.registration.correction import correct
from napari_mmreg.registration.optimisers.swarm import Swarm
from napari_mmreg.registration.pipeline import register, warm_up
from napari_mmreg.registration.result import RegistrationProgress, Result
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.registration.uncertainty import uncertainty

__all__ = [
    "RegistrationProgress",
    "RegistrationSettings",
    "Result",
    "Swarm",
    "correct",
    "register",
    "uncertainty",
    "warm_up",
]
