"""The registration engine."""

from napari_mmreg.registration.correction import correct
from napari_mmreg.registration.optimisers.swarm import Swarm
from napari_mmreg.registration.pipeline import register, warm_up
from napari_mmreg.registration.plan import Plan
from napari_mmreg.registration.result import RegistrationProgress, Result
from napari_mmreg.registration.settings import SITUATIONS, RegistrationSettings
from napari_mmreg.registration.uncertainty import uncertainty
from napari_mmreg.registration.verdict import Verdict, judge

__all__ = [
    "SITUATIONS",
    "Plan",
    "RegistrationProgress",
    "RegistrationSettings",
    "Result",
    "Swarm",
    "Verdict",
    "correct",
    "judge",
    "register",
    "uncertainty",
    "warm_up",
]
