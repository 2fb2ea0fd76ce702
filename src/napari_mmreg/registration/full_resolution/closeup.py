"""The match of fine detail in small windows, at any voxel size.

The moving scan is read once, through the alignment so far, and each window then seeks its place in the fixed scan. So
that alignment may be of any kind, and only the fixed scan needs a channel of full size.
"""

from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np

from napari_mmreg.geometry import Grid, Image
from napari_mmreg.geometry.resample import sample
from napari_mmreg.parallel import map_chunks
from napari_mmreg.preparation.lookup import SAMPLES_PER_CHUNK, Lookup
from napari_mmreg.preparation.pyramid import Pyramid, lifted
from napari_mmreg.preparation.volume import Side, Volume, as_stack, coarsened
from napari_mmreg.registration.evidence import Evidence
from napari_mmreg.registration.objective import WINDOW_GRAINS, WINDOW_POINTS, Moved, Objective, sample_points
from napari_mmreg.similarity.detail import Detail
from napari_mmreg.similarity.interface import Matches
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.similarity.terms import WINDOW, WindowTerm

FEW_WINDOWS = 8000
"""Enough for a statistic."""


class Places(NamedTuple):
    """Windows in pair coordinates: their (count, WINDOW, 3) points, and the working voxels that each stands for."""

    points: np.ndarray
    weights: np.ndarray

    def only(self, kept: np.ndarray) -> "Places":
        return Places(self.points[kept], self.weights[kept])


class Windows(Objective):
    """Points that carry `values` of the moving scan, and are drawn to their like in the fixed one."""

    def __init__(self, term: WindowTerm, places: Places, values: np.ndarray) -> None:
        self._term, self._places, self._values = term, places, values.ravel()
        self.points, self.weights = places.points.reshape(-1, 3), (places.weights / WINDOW).repeat(WINDOW)

    def gradients(self, start: int, stop: int, positions: np.ndarray) -> tuple[float, np.ndarray]:
        out = np.zeros_like(positions)
        return self._term.add_gradients(self._values[start:stop], positions, self.weights[start:stop], out), out

    def curvatures(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, weights = self._places
        step = -(-len(weights) // FEW_WINDOWS)
        few = Places(points[::step], step * weights[::step] + np.float32(1e-12))
        windows = Windows(self._term, few, self._values.reshape(-1, WINDOW)[::step])
        return Objective.curvatures(windows, positions.reshape(points.shape)[::step].reshape(-1, 3))

    def discount(self, factor: Callable[[np.ndarray], np.ndarray]) -> None:
        """Multiply each weight by a function of its place, cubed: these windows pull far harder than the grid's."""
        self.weights *= factor(self.points[::WINDOW]).repeat(WINDOW) ** 3

    def reverse(self, moved: Moved) -> None:
        raise TypeError("windows are read in the moving scan only")

    def evidence(self, shift: np.ndarray | float = 0.0) -> Evidence:
        """The log-likelihood of the windows in each of some 128 slabs."""
        positions, count = self.points + np.float32(shift), len(self._places.weights)

        def share(start: int, stop: int) -> float:
            return -self.gradients(start * WINDOW, stop * WINDOW, positions[start * WINDOW : stop * WINDOW])[0]

        return Evidence(np.array(map_chunks(share, count, count // 128 + 1)), 1.0)

    def estimate(self) -> float:
        """Fit the cost to the windows where they lie, and return the mean of their squared correlations."""
        found = self._term.moving.at(self.points)
        return -self._term.reestimate(self._values, found, self.weights + np.float32(1e-12))


class Closeup:
    """A pair's scans as `Detail` compares them: averaged to voxels of `size_mm` or, for None, on the working grid.

    Wherever it is asked for, `moved` is an alignment to apply before the pair's linear transform as it is now.
    """

    def __init__(self, pair: Pair, size_mm: float | None, moved: Moved, rng: np.random.Generator) -> None:
        fixed, moving = (_image(scan.volume, size_mm) for scan in (pair.fixed, pair.moving))
        self._pair, self._moving, self._rng = pair, moving, rng
        self._initial = pair.moving.volume.transform if size_mm else None  # the working volume has it built in
        steps = (
            np.linalg.norm(lifted(np.linalg.solve(image.affine, placing @ pair.grid.affine))[:3, :3], axis=0)
            for image, placing in ((fixed, np.eye(pair.ndim + 1)), (moving, pair.linear.matrix))
        )
        self.voxel = ((np.arange(3) >= 3 - pair.ndim) / np.minimum(*steps)).astype(np.float32)
        """The coarser image's voxel along z, y and x, in those of the working grid."""
        self.cell = float(np.prod(self.voxel[3 - pair.ndim :]))
        """And its volume."""
        whole = _volume(fixed.array, fixed.grid, pair.fixed.volume)
        self._with_gaps = None if whole.valid.all() else fixed
        self._few = self.scatter(FEW_WINDOWS)
        places, seen = self._read(self._few, moved)

        to_index = pair.at_fixed(Pyramid(whole.intensity, whole.grid), 0).to_index
        rows, columns = (
            np.flatnonzero(places.weights >= places.weights.max() / 2),
            np.arange(2)[:, None],
        )  # two points of each window
        in_fixed = places.points[rows, columns] @ to_index[:, :3].T + to_index[:, 3]
        in_seen = np.stack(np.broadcast_arrays(0, rows, columns), -1).astype(np.float32)

        def imitating(side: Side) -> tuple[float, WindowTerm]:
            detail = Detail(Matches(whole, seen, in_fixed, in_seen, side))
            lookup = Lookup(detail.channels(whole, "fixed"), to_index)
            term = WindowTerm(detail, 1.0, lookup, lookup, None)
            return Windows(term, places, detail.channels(seen, "moving")).estimate(), term

        # Often only one scan's intensity follows from the other's.
        self._term = max(map(imitating, get_args(Side)), key=lambda trial: trial[0])[1]

    def scatter(self, count: int) -> Places:
        """About `count` new windows."""
        centres, weights = sample_points(self._pair.fixed, 0, count, self._rng, self._pair.interest(1))
        points = self._rng.random((len(centres), 1, 3), np.float32) + WINDOW_POINTS
        points -= (points >= 1) + np.float32(0.5)
        points *= np.tile(WINDOW_GRAINS * self.voxel, (WINDOW, 1))
        points += centres[:, None]
        return Places(points, weights)

    def _read(self, places: Places, moved: Moved) -> tuple[Places, Volume]:
        """The places, weighed by where both scans count, and the moving scan there, with a row for each window."""
        pair, values, weights = self._pair, np.empty(places.points.shape[:2], np.float32), places.weights.copy()
        placed = pair.linear.then(self._initial) if self._initial else pair.linear
        counted = pair.at_fixed(pair.fixed.weights, 0), pair.at_moving(pair.moving.weights, 0)

        def work(start: int, stop: int) -> None:
            points = places.points[start:stop].reshape(-1, 3)
            positions = moved(points)
            found = sample(self._moving, placed.map_points(pair.to_world(positions)), fill=np.nan)
            values[start:stop] = found.reshape(-1, WINDOW)
            if self._with_gaps:
                found += sample(self._with_gaps, pair.to_world(points), fill=np.nan)
            weights[start:stop] *= np.isfinite(found.reshape(-1, WINDOW).sum(1))
            for lookup, at in zip(counted, (points, positions), strict=True):
                weights[start:stop] *= lookup.at(at[::WINDOW].copy(), zero_outside=True)

        map_chunks(work, len(weights), 2 * SAMPLES_PER_CHUNK // WINDOW)
        return Places(places.points, weights), _volume(values, Grid.aligned((1, *values.shape)), pair.moving.volume)

    def windows(self, places: Places, moved: Moved) -> Windows:
        places, seen = self._read(places, moved)
        return Windows(self._term, places, self._term.measure.channels(seen, "moving"))

    def precision(self, moved: Moved) -> float:
        """How well a window tells its place: the cost's squared curvature, over the variance of its slope.

        The curvature is taken over a whole voxel, so noise adds nothing to it. The unit is the same for all closeups.
        """
        windows, curvature = self.windows(self._few, moved), 0.0
        at_rest = windows.evidence().agreement
        for step in np.diag(self.voxel)[3 - self._pair.ndim :]:
            shifted = windows.evidence(step).agreement + windows.evidence(-step).agreement
            curvature += (2 * at_rest - shifted) / float(step @ step)
        slopes = windows.gradients(0, len(windows.points), windows.points)[1].reshape(-1, WINDOW, 3).sum(1)
        return max(curvature, 0) ** 2 / (float(np.vdot(slopes, slopes)) + 1e-12)


def _image(volume: Volume, size_mm: float | None) -> Image:
    if size_mm and volume.source:
        return coarsened(volume.source, size_mm)
    return Image(volume.intensity.reshape(volume.grid.shape), volume.grid.affine)


def _volume(array: np.ndarray, grid: Grid, like: Volume) -> Volume:
    values = as_stack(array)
    valid = np.isfinite(values)
    if not valid.all():
        values = np.where(valid, values, like.sorted_values[0])
    return Volume(values, valid if valid.any() else ~valid, grid)
