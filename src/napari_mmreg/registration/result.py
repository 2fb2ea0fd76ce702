"""What a registration reports while it runs, and what it returns."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.parallel import Progress
from napari_mmreg.registration.plan import Plan
from napari_mmreg.registration.settings import STAGES, RegistrationSettings, Situation, Stage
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
    """What was asked for."""
    seconds: float
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the result, in plain sentences."""
    _: KW_ONLY
    notes: tuple[str, ...] = ()
    """What else the user should know, and is no reason for doubt."""
    plan: Plan | None = None
    """The choices that were made. A transform from elsewhere has none."""
    reason: str = ""
    """Why this situation."""
    score: float | None = None
    """See `Verdict.score`."""
    guides: dict[str, str] = field(default_factory=dict, repr=False)
    """Digests of the points and labels that guided it, and how, so that no figure takes them for a check."""

    @property
    def reliable(self) -> bool:
        return not self.warnings

    @property
    def situation(self) -> Situation | None:
        """The one that was used."""
        return self.plan.situation if self.plan else None

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Those that ran."""
        return self.plan.stages if self.plan else self.settings.stages or STAGES

    def warp(self, image: Image, *, labels: bool | None = None) -> Image:
        """Bring an image from the moving space onto the fixed grid.

        With `labels`, ids and dtype are kept. By default that is so for `Labels` and, with a warning that says so, for
        flat regions of whole numbers.
        """
        return warp(image, self.transform, self.fixed_grid, labels=labels)

    def warp_points(self, moving_points: np.ndarray) -> np.ndarray:
        """Where (..., n) points of the moving image land in the warped image."""
        return self.transform.inverse().map_points(moving_points)
