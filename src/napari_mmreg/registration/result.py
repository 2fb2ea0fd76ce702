"""What a registration reports while it runs, and what it returns."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.parallel import Progress
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.warping import warp


@dataclass(frozen=True)
class RegistrationProgress(Progress):
    transform: Transform | None = None
    """The alignment so far. It never changes afterwards, so another thread may draw it."""


@dataclass(frozen=True)
class Result:
    transform: Transform
    """Maps fixed points to moving points."""
    fixed_grid: Grid
    settings: RegistrationSettings
    seconds: float
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the result, in plain sentences."""

    def warp(self, image: Image, *, labels: bool | None = None) -> Image:
        """Bring an image from the moving space onto the fixed grid.

        With `labels`, ids and dtype are kept. By default that is so for `Labels` and, with a warning that says so, for
        flat regions of whole numbers.
        """
        return warp(image, self.transform, self.fixed_grid, labels=labels)

    def warp_points(self, moving_points: np.ndarray) -> np.ndarray:
        """Where (..., n) points of the moving image land in the warped image."""
        return self.transform.inverse().map_points(moving_points)
