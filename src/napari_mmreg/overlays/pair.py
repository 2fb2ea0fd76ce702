"""What the overlays draw: two images, how each is windowed, and the transform between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, Transform, resample
from napari_mmreg.geometry.resample import as_float

Window = tuple[float, float]
"""The values shown as black and as white."""

PRESETS: dict[str, Window] = {
    "CT soft tissue": (-160, 240),
    "CT lung": (-1350, 150),
    "CT bone": (-500, 1300),
    "CT brain": (0, 80),
}
"""Windows in Hounsfield units."""
_SAMPLES = 100_000


def auto_window(values: np.ndarray, percentiles: tuple[float, float] = (0.5, 99.5)) -> Window:
    """Percentiles of a sample of the values, leaving out padding (the lowest value) and what is not finite."""
    step = max(1, round((values.size / _SAMPLES) ** (1 / values.ndim)))
    sample = np.asarray(values[(slice(None, None, step),) * values.ndim], float)
    sample = sample[np.isfinite(sample)]
    floor = float(sample.min()) if sample.size else 0.0
    if not (sample > floor).any():
        return floor, floor + 1
    low, high = np.percentile(sample[sample > floor], percentiles)
    # A floor that is near the rest is the scan's own black, as in a masked MR; a CT's −3024 is far.
    return (floor if low == high or (low - floor < high - low and floor >= 0) else float(low)), float(high)


@dataclass(frozen=True, eq=False)
class Overlaid:
    """Make one with `Overlaid.of`, which is slow for large images; `dataclasses.replace` then gives others for free."""

    fixed: Image
    moving: Image
    transform: Transform
    fixed_window: Window
    moving_window: Window

    @classmethod
    def of(cls, fixed: Image, moving: Image, transform: Transform | None = None) -> "Overlaid":
        """With automatic windows and, by default, the images where their headers put them."""
        fixed, moving = as_float(fixed.grey()), as_float(moving.grey())
        transform = transform or LinearTransform.identity(fixed.ndim)
        return cls(fixed, moving, transform, auto_window(fixed.array), auto_window(moving.array))

    def fixed_brightness(self, block: Grid) -> np.ndarray:
        """The fixed image on a block, from 0 to 1."""
        return _brightness(self.fixed, block, None, self.fixed_window)

    def moving_brightness(self, block: Grid) -> np.ndarray:
        """The warped moving image on a block, from 0 to 1."""
        return _brightness(self.moving, block, self.transform, self.moving_window)

    @property
    def extent_mm(self) -> float:
        """The fixed image's longest side."""
        return float((self.fixed.grid.spacing_mm * self.fixed.grid.shape).max())

    @cached_property
    def probes(self) -> np.ndarray:
        """A coarse (count, n) lattice of points in the fixed image."""
        grid = self.fixed.grid
        lattice = grid[tuple(slice(size // 24, None, max(1, size // 12)) for size in grid.shape)]
        return lattice.points().reshape(-1, grid.ndim)


def _brightness(image: Image, block: Grid, transform: Transform | None, window: Window) -> np.ndarray:
    low, high = map(float, window)
    values = resample(image, block, transform, fill=low).array
    values -= low
    values *= 1 / (high - low)
    return np.fmin(np.fmax(values, 0, out=values), 1, out=values)  # unlike clip, this turns NaN to black


def warm_up() -> None:
    """Compile or load the kernels that overlays call, so that drawing the first slice does not have to."""
    lattice = Grid.aligned((4, 4))
    vectors = Image(np.zeros((4, 4, 2), np.float32), lattice.affine)
    resample(vectors, lattice, BSplineTransform(vectors))
    jacobian_determinants(BSplineTransform(vectors), lattice)
