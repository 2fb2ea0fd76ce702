"""How far off an alignment may be at each place, from the shape of the cost around it."""

import threading

import numpy as np
from scipy import ndimage, sparse

from napari_mmreg.features.pooling import pooled_grid
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.parallel import job, map_items
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.registration.objective import Matching, nearby_points
from napari_mmreg.registration.verdict import follow
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.pair import Pair

_CELL = 4  # voxels along each side of a cell of the map
_POINTS, _STEP = 800_000, 0.7  # in voxels, either way, for second derivatives
_SCALES = (0.7, 1.5)  # in cells: an error can be local, or shared with the neighbourhood
# The rest are fitted to the errors seen on known deformations.
_VARIANCE, _CURVATURE_POWER, _FLATTEST = 0.07, -0.6, 1e-3  # along an axis of the body's mean curvature per voxel
_SHARED = 0.07  # a flat cell is still held by its neighbours, by this share of that mean, up to a mean of 1
_PULL_POWER, _BENDING_POWER = 0.3, 0.3


def _derivatives(pair: Pair, transform: Transform, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each cell: the share of it that was sampled, and the gradient and Hessian of its cost per voxel."""
    n, rng = pair.ndim, np.random.default_rng(0)

    moved = follow(pair, transform)
    pair.hand_over(nearby_points(pair, rng), moved)
    matching = Matching(pair, 0, _POINTS, rng)
    positions, steps = moved(matching.points), _STEP * np.eye(3, dtype=np.float32)[3 - n :]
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
    cells = np.ravel_multi_index(tuple((matching.points[:, 3 - n :] / _CELL).astype(int).T), grid.shape, mode="clip")
    owners = sparse.csc_array(
        (np.full(len(cells), _CELL**-n, np.float32), cells, np.arange(len(cells) + 1)), (grid.size, len(cells))
    )
    sums = (owners @ rows.reshape(len(rows), -1)).reshape(*grid.shape, n + 1, n)
    hessians = (sums[..., 1:, :] + np.swapaxes(sums[..., 1:, :], -1, -2)) / 2
    return (owners @ matching.weights).reshape(grid.shape), sums[..., 0, :], hessians


def _variances(gradients: np.ndarray, hessians: np.ndarray, body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the cells of the body, in voxels²: the variance that the curvature allows, and Newton's step, squared."""

    def at_scale(sigma: float) -> tuple[np.ndarray, np.ndarray]:
        slopes, pooled = (
            ndimage.gaussian_filter(array, sigma, axes=range(body.ndim), mode="constant")[body]
            for array in (gradients, hessians)
        )
        curvatures, directions = np.linalg.eigh(pooled)
        curvatures = curvatures.clip(0)
        usual = curvatures.mean() + _FLATTEST
        steps = np.einsum("cab,ca->cb", directions, slopes) / (curvatures + usual / 2)
        variances = np.sum(usual / (curvatures + _SHARED * min(usual, 1)), -1) * _VARIANCE * usual**_CURVATURE_POWER
        return variances, np.sum(steps**2, -1)

    variances, pulls = zip(*map_items(at_scale, _SCALES), strict=True)
    return np.mean(variances, 0), pulls[0]


def _bending(transform: Transform, grid: Grid) -> np.ndarray:
    """The squared Laplacian of the displacement, at each cell."""
    vectors = transform.displacements(grid)
    around = np.pad(vectors, [(1, 1)] * grid.ndim + [(0, 0)], "reflect", reflect_type="odd")
    laplacian = ndimage.laplace(around, axes=range(grid.ndim))[(slice(1, -1),) * grid.ndim] / grid.spacing_mm[0]
    return np.sum(laplacian**2, -1)


def _relative(values: np.ndarray, body: np.ndarray) -> np.ndarray:
    """A map, smoothed, at the cells of the body, as multiples of its median there, from a fifth up."""
    smoothed = ndimage.gaussian_filter(values, 1)[body] + 1e-6
    return np.maximum(smoothed / np.median(smoothed), 0.2)


def uncertainty(
    fixed: Image,
    moving: Image,
    transform: Transform,
    *,
    similarity: str | Similarity = "auto",
    cancel: threading.Event | None = None,
) -> Image:
    """A coarse map, in mm, of how far each region of the fixed scan could shift and fit as well. NaN outside the body.

    It is large where the cost's minimum is flat along some direction, as inside a uniform organ or along a limb. It is
    raised where the cost still pulls and where the deformation bends, since there the smoothness holds it back.
    """
    with job(cancel):
        pair = Pair(fixed, moving, named(similarity) if isinstance(similarity, str) else similarity)
        grid = pooled_grid(pair.grid, _CELL)
        sampled, gradients, hessians = _derivatives(pair, transform, grid)
        # Equalising the intensities can make the noise in a CT's air look like foreground.
        brightness = (
            pair.at_fixed(Pyramid(rescaled(pair.fixed.volume), pair.fixed.volume.grid), 2)
            .at(pair.to_pair(grid.points().reshape(-1, pair.ndim)))
            .reshape(grid.shape)
        )
        body = ndimage.binary_dilation((sampled > 0.5 * sampled.max()) & (brightness > 0.25 * brightness.mean()))
        shifts_mm, pulls = np.full(grid.shape, np.nan, np.float32), np.zeros(grid.shape)
        if body.any():
            variances, pulls[body] = _variances(gradients, hessians, body)
            variances *= _relative(pulls, body) ** _PULL_POWER
            variances *= _relative(_bending(transform, grid), body) ** _BENDING_POWER
            shifts_mm[body] = np.sqrt(variances) * pair.grid.spacing_mm[0]
    return Image(shifts_mm, grid.affine, "uncertainty")
