"""How far off an alignment may be at each place, from the shape of the cost around it."""

import threading

import numpy as np
from scipy import ndimage

from napari_mmreg.features.pooling import pool, pooled_grid
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.mrf import cube_labels
from napari_mmreg.parallel import job
from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.registration.objective import Matching
from napari_mmreg.registration.search import add_candidate_costs
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.intensity import rescaled
from napari_mmreg.similarity.pair import Pair

_CELL = 4  # voxels along each side of a cell of the map
_SCALES = (0.7, 1.5)  # in cells: an error can be local, or shared with the neighbourhood
# These two turn a curvature per voxel into millimetres of about the size of the errors seen on known deformations.
_EVIDENCE, _PRIOR = 12.0, 0.3


def _hessians(costs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The (nodes, n²) second derivatives of the parabola that best fits each node's costs at the nearer `shifts`."""
    squares = (shifts[:, :, None] * shifts[:, None, :]).reshape(len(shifts), -1) / 2
    nearness = np.exp(-np.sum(shifts**2, 1) / 4)
    design = np.column_stack([squares, shifts, np.ones(len(shifts))]) * nearness[:, None]
    return costs @ (np.linalg.pinv(design, 1e-6) * nearness)[: squares.shape[1]].T


def _variances(pair: Pair, counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the variance in voxels² that the cost's curvature allows, and the share that was sampled."""
    n, labels = pair.ndim, cube_labels([np.arange(-2, 3) if size > 1 else np.zeros(1) for size in pair.shape])

    def cell_of(points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple((points // _CELL).astype(int).T), counts, mode="clip")

    matching = Matching(pair, 0, 400_000, np.random.default_rng(0))
    costs = np.zeros((np.prod(counts), len(labels)), np.float32)
    add_candidate_costs(Lattice.at_rest(pair.shape, max(pair.shape), n), matching, cell_of, labels, 1, costs)
    hessians, variances = _hessians(costs, labels[:, -n:]).reshape(*counts, n, n) / _CELL**n, np.zeros(counts)
    for sigma in _SCALES:
        pooled = ndimage.gaussian_filter(hessians, sigma, axes=range(3 - n, 3), mode="constant")
        variances += np.sum(1 / (_EVIDENCE * np.linalg.eigvalsh(pooled).clip(0) + _PRIOR), -1) / len(_SCALES)
    return variances, np.bincount(cell_of(matching.points), matching.weights, len(costs)).reshape(counts) / _CELL**n


def _bending(transform: Transform, grid: Grid) -> np.ndarray:
    """The squared Laplacian of the displacement, with a floor that keeps a linear transform's even."""
    vectors = transform.displacements(grid)
    around = np.pad(vectors, [(1, 1)] * grid.ndim + [(0, 0)], "reflect", reflect_type="odd")
    laplacian = ndimage.laplace(around, axes=range(grid.ndim))[(slice(1, -1),) * grid.ndim] / grid.spacing_mm[0]
    return ndimage.gaussian_filter(np.sum(laplacian**2, -1), 1) + 1e-6


def uncertainty(
    fixed: Image,
    moving: Image,
    transform: Transform,
    *,
    similarity: str | Similarity = "auto",
    cancel: threading.Event | None = None,
) -> Image:
    """A coarse map, in mm, of how far each region of the fixed scan could shift and fit as well. NaN outside the body.

    It is large where the cost's minimum is flat along some direction, as inside a uniform organ or along a limb, and
    more so where the deformation bends, since there the smoothness holds it back.
    """
    with job(cancel):
        pair = Pair(fixed, moving, named(similarity) if isinstance(similarity, str) else similarity, initial=transform)
        grid = pooled_grid(pair.grid, _CELL)
        variances, sampled = (array.reshape(grid.shape) for array in _variances(pair, (1, *grid.shape)[-3:]))
        # Equalising the intensities can make the noise in a CT's air look like foreground.
        brightness = pool(rescaled(pair.fixed.volume), (_CELL,) * 3).reshape(grid.shape)
        body = ndimage.binary_dilation((sampled > 0.5 * sampled.max()) & (brightness > 0.25 * brightness.mean()))
        bending = _bending(transform, grid)
    variances *= (bending / np.median(bending[body] if body.any() else bending)) ** 0.35
    shifts_mm = np.sqrt(variances) * pair.grid.spacing_mm[0]
    return Image(np.where(body, shifts_mm, np.nan).astype(np.float32), grid.affine, "uncertainty")
