"""The registration engine."""

from napari_mmreg.registration.pipeline import register, warm_up
from napari_mmreg.registration.result import RegistrationProgress, Result, warp
from napari_mmreg.registration.settings import RegistrationSettings

__all__ = ["RegistrationProgress", "RegistrationSettings", "Result", "register", "warm_up", "warp"]
