"""A bound on an alignment's error at each place, from the evidence and from the shape of the cost around it."""

import threading
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from napari_mmreg.features.pooling import pooled_grid
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.parallel import job
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.registration.evidence import changes, evidence
from napari_mmreg.registration.inputs import check_inputs
from napari_mmreg.registration.objective import Matching, Moved, nearby_points, overlap_share
from napari_mmreg.registration.plan import coarsest_level
from napari_mmreg.registration.verdict import follow
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.pair import Pair

_CELL = 4  # voxels along each side of a cell of the map
_POINTS, _STEP = 400_000, 0.7  # in grains, either way, for second derivatives
_MARGIN = 1.12  # for scans unlike those that the weights were fitted on
_LEAST_AGREEMENT = 0.005
# The logarithm of the bound in grains is a weighted sum of the logarithms of `Signs`. The weights are a 90% quantile
# regression on known warps (docs/verdict.md), for a linear transform and for one that bends.
WEIGHTS = {False: (-2.19, 0.86, 0, 0, 0, 0, 0, 0.16), True: (1.36, 0.29, 0.72, 0.11, 0.2, 0.45, 0.21, 0)}


class Signs:
    """What tells of error, for each cell of `grid` that lies in the body and in both scans, which `known` marks."""

    NAMES = ("constant", "disagreement", "disagreement nearby", "flatness", "pull", "strain", "bending", "remoteness")

    def __init__(self, pair: Pair, transform: Transform) -> None:
        self.grid, moved = pooled_grid(pair.grid, _CELL), follow(pair, transform)
        self.grain_mm = pair.voxel_mm * float(np.prod(pair.grain)) ** (1 / pair.ndim)
        centres = pair.to_pair(self.grid.points().reshape(-1, pair.ndim))
        self.known = _body(pair, centres, self.grid) & self._has_data(pair, centres, moved)
        shifts = (moved(centres) - centres)[:, 3 - pair.ndim :].reshape(*self.grid.shape, pair.ndim)
        self.bends = bool(np.abs(shifts).max() > 0.01)
        if not self.known.any() or not overlap_share(pair, 1):
            self.known[...], self.logarithms = False, np.zeros((0, len(self.NAMES)))
            return
        agreement = max(evidence(pair, max(coarsest_level(pair) - 2, 0), moved).agreement, _LEAST_AGREEMENT)
        arms = np.sum((centres - centres[self.known.ravel()].mean(0)) ** 2, 1)[self.known.ravel()]
        signs: list[Any] = [
            np.exp(1),
            1 / agreement - 0.95,
            self._disagreement(pair, moved),
            *self._flatness_and_pull(pair, moved),
        ]
        signs += [*self._strain_and_bending(shifts), 1 + arms / (arms.mean() + 1e-9)]
        self.logarithms = np.log(np.column_stack(np.broadcast_arrays(*signs)))

    def _has_data(self, pair: Pair, centres: np.ndarray, moved: Moved) -> np.ndarray:
        here = pair.at_fixed(pair.fixed.weights, 2).at(centres)
        there = pair.at_moving(pair.moving.weights, 2).at(moved(centres), zero_outside=True)
        return (here * there > 0.1).reshape(self.grid.shape)

    def _pooled(self, points: np.ndarray, values: np.ndarray, sigma: float) -> np.ndarray:
        """The known cells' sums of the points' rows of values, each shared with its neighbours."""
        grid = self.grid
        cells = np.ravel_multi_index(tuple((points[:, 3 - grid.ndim :] / _CELL).astype(int).T), grid.shape, mode="clip")
        owners = sparse.csc_array(
            (np.ones(len(cells), np.float32), cells, np.arange(len(cells) + 1)), (grid.size, len(cells))
        )
        sums = (owners @ values).reshape(*grid.shape, -1)
        return ndimage.gaussian_filter(sums, sigma, axes=range(grid.ndim), mode="constant")[self.known]

    def _disagreement(self, pair: Pair, moved: Moved) -> np.ndarray:
        points, fixed, moving, _ = next(changes(pair, 0, _POINTS // 2, moved))
        products = np.column_stack(
            [np.einsum("ij,ij->i", *sides) for sides in ((fixed, moving), (fixed, fixed), (moving, moving))]
        )
        fm, ff, mm = self._pooled(points, products, 1.2).T
        return 1.05 - fm / (np.sqrt(ff * mm) + 0.1 * np.sqrt(ff * mm).mean() + 1e-9)

    def _flatness_and_pull(self, pair: Pair, moved: Moved) -> tuple[np.ndarray, np.ndarray]:
        """How little the cost curves, beside the rest of the body, and the length of Newton's step in grains."""
        n, rng = pair.ndim, np.random.default_rng(0)
        pair.hand_over(nearby_points(pair, rng), moved)
        matching, grain = Matching(pair, 0, _POINTS, rng), self.grain_mm / pair.voxel_mm
        positions, steps = moved(matching.points), np.float32(_STEP * grain) * np.eye(3, dtype=np.float32)[3 - n :]
        matching.reestimate(positions)
        rows = np.empty((len(positions), n + 1, n), np.float32)

        def work(start: int, stop: int) -> None:
            ahead, behind = (
                np.array([matching.gradients(start, stop, positions[start:stop] + step)[1] for step in sign * steps])
                for sign in (1, -1)
            )
            rows[start:stop, 0] = (ahead + behind).mean(0)[:, 3 - n :] / 2
            rows[start:stop, 1:] = np.swapaxes(ahead - behind, 0, 1)[..., 3 - n :] / (2 * _STEP)

        matching.map(work)
        sums = self._pooled(matching.points, rows.reshape(len(rows), -1), 1.0).reshape(-1, n + 1, n)
        curvatures, directions = np.linalg.eigh(sums[:, 1:] + np.swapaxes(sums[:, 1:], 1, 2))
        curvatures = curvatures.clip(0) / 2
        usual = curvatures.mean() + 1e-9
        pulls = np.linalg.norm(np.einsum("cab,ca->cb", directions, sums[:, 0]) / (curvatures + usual / 2), axis=1)
        return np.mean(usual / (curvatures + 0.07 * usual), 1), self._spread(pulls) + 0.02

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """The known cells' values, averaged with their neighbours'."""
        whole = np.zeros(self.grid.shape)
        whole[self.known] = values
        return ndimage.gaussian_filter(whole, 1)[self.known] / ndimage.gaussian_filter(self.known * 1.0, 1)[self.known]

    def _strain_and_bending(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where a deformation is steep or curved, its smoothness holds it back."""
        n = self.grid.ndim
        around, inner = np.pad(shifts, [(1, 1)] * n + [(0, 0)], "reflect", reflect_type="odd"), (slice(1, -1),) * n
        strain = sum(np.sum(slopes[inner] ** 2, -1) for slopes in np.gradient(around, _CELL, axis=range(n)))
        bending = np.sum(ndimage.laplace(around, axes=range(n))[inner] ** 2, -1)
        strain, bending = (np.sqrt(ndimage.gaussian_filter(values, 1)[self.known]) for values in (strain, bending))
        return strain + 0.02, bending + 0.05


def _body(pair: Pair, centres: np.ndarray, grid: Grid) -> np.ndarray:
    interest = pair.at_fixed(pair.fixed.interest, 2).at(centres)
    # Equalising the intensities can make the noise in a CT's air look like foreground.
    values = pair.at_fixed(Pyramid(rescaled(pair.fixed.volume), pair.fixed.volume.grid), 2).at(centres)
    body = (interest > 0.3 * interest.max()) & (values > 0.25 * values.mean())
    return ndimage.binary_fill_holes(ndimage.binary_dilation(body.reshape(grid.shape), iterations=2))


def uncertainty(
    fixed: Image,
    moving: Image,
    transform: Transform,
    *,
    similarity: str | Similarity = "auto",
    cancel: threading.Event | None = None,
) -> Image:
    """A coarse map of the distance in mm that the true error stays below at 9 points of 10.

    It is NaN, for unknown, outside the body and wherever either scan has no data. It includes the pose's own
    uncertainty, and is large everywhere if the scans hardly agree.
    """
    check_inputs(fixed=fixed, moving=moving, transform=transform)
    with job(cancel):
        pair = Pair(fixed, moving, named(similarity) if isinstance(similarity, str) else similarity)
        signs = Signs(pair, transform)
    bounds = np.full(signs.grid.shape, np.nan, np.float32)
    bounds[signs.known] = _MARGIN * signs.grain_mm * np.exp(signs.logarithms @ WEIGHTS[signs.bends])
    return Image(bounds, signs.grid.affine, "uncertainty")
