"""What the overlays draw: two images, how each is windowed, and the transform between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_mmreg.evaluation import jacobian_determinants
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, Transform, resample
from napari_mmreg.geometry.resample import as_float, sample
from napari_mmreg.overlays.appearance import Window, auto_window, body_of, is_ct, shows_uptake, tissue_value


@dataclass(frozen=True, eq=False)
class Drawn:
    """One image as it is drawn."""

    image: Image
    transform: Transform | None
    """From fixed points to this image's."""
    window: Window
    tissue: float
    """The value of its typical tissue."""
    is_hot: bool
    is_ct: bool

    @property
    def tone(self) -> float:
        """How bright its typical tissue is drawn."""
        share = (self.tissue - self.window[0]) / (self.window[1] - self.window[0])
        return 1 - share if self.image.inverted else share

    def brightness(self, block: Grid, outside: float = 0.0) -> np.ndarray:
        """From 0 to 1, and `outside` where the image has no data."""
        black, white = map(float, self.window[::-1] if self.image.inverted else self.window)
        values = resample(self.image, block, self.transform, fill=np.nan).array
        values -= black
        values *= 1 / (white - black)
        np.clip(values, 0, 1, out=values)
        return values if np.isnan(outside) else np.fmax(values, outside, out=values)


@dataclass(frozen=True, eq=False)
class Overlaid:
    """Make one with `Overlaid.of`, which is slow for large images; `dataclasses.replace` then gives others for free."""

    fixed: Image
    moving: Image
    transform: Transform
    fixed_window: Window
    moving_window: Window
    body: Image
    """Of the fixed image; see `body_of`."""
    tissues: tuple[float, float]
    """The value of typical tissue in the fixed and in the moving image."""
    hot: tuple[bool, bool]
    """Whether each of the two shows uptake, and so glows on the other in a fusion."""
    ct: tuple[bool, bool]
    others: tuple[Drawn, ...] = ()
    """Further scans for the fusion."""

    @classmethod
    def of(cls, fixed: Image, moving: Image, transform: Transform | None = None) -> "Overlaid":
        """With automatic windows and colours and, by default, the images where their headers put them."""
        may_be_dark = fixed.ndim == 2 and (fixed.has_channels or fixed.inverted)
        fixed, moving = as_float(fixed.grey()), as_float(moving.grey())
        windows = auto_window(fixed.array), auto_window(moving.array)
        tissues = tissue_value(fixed, windows[0]), tissue_value(moving, windows[1])
        ct = is_ct(fixed, windows[0]), is_ct(moving, windows[1])
        return cls(
            fixed,
            moving,
            transform or LinearTransform.identity(fixed.ndim),
            *windows,
            body=body_of(fixed, windows[0], may_be_dark=may_be_dark),
            tissues=tissues,
            hot=(shows_uptake(fixed, tissues[0], beside_ct=ct[1]), shows_uptake(moving, tissues[1], beside_ct=ct[0])),
            ct=ct,
        )

    @cached_property
    def scans(self) -> tuple[Drawn, ...]:
        """The fixed one, the moving one, and the others."""
        looks = zip((self.fixed_window, self.moving_window), self.tissues, self.hot, self.ct, strict=True)
        return Drawn(self.fixed, None, *next(looks)), Drawn(self.moving, self.transform, *next(looks)), *self.others

    def fixed_brightness(self, block: Grid) -> np.ndarray:
        """The fixed image on a block, from 0 to 1."""
        return self.scans[0].brightness(block)

    def moving_brightness(self, block: Grid) -> np.ndarray:
        """The warped moving image on a block, from 0 to 1."""
        return self.scans[1].brightness(block)

    def in_body(self, where: Grid | np.ndarray) -> np.ndarray:
        """Whether each voxel of a block, or each of (..., n) points, lies in the fixed image's body."""
        return (resample(self.body, where).array if isinstance(where, Grid) else sample(self.body, where)) > 0.4

    @cached_property
    def moves_mm(self) -> np.ndarray:
        """How far the transform moves those `probes` that lie in the body."""
        inside = self.probes[self.in_body(self.probes)]
        return np.linalg.norm(self.transform.map_points(inside) - inside, axis=1)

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


def warm_up() -> None:
    """Compile or load the kernels that overlays call, so that drawing the first slice does not have to."""
    import matplotlib  # noqa: F401  (slow, and a legend needs its colours)

    lattice = Grid.aligned((4, 4))
    vectors = Image(np.zeros((4, 4, 2), np.float32), lattice.affine)
    resample(vectors, lattice, BSplineTransform(vectors))
    resample(vectors, lattice, labels=True)
    jacobian_determinants(BSplineTransform(vectors), lattice)
