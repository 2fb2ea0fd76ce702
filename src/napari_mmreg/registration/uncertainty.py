"""How far off an alignment may be at each place, from the shape of the cost around it."""

import threading

import numpy as np
from scipy import ndimage

from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.mrf import cube_labels
from napari_mmreg.parallel import job
from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.registration.objective import Matching
from napari_mmreg.registration.search import add_candidate_costs
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.tune import P


def uncertainty(
    fixed: Image,
    moving: Image,
    transform: Transform,
    *,
    similarity: str | Similarity = "auto",
    cancel: threading.Event | None = None,
) -> Image:
    """A coarse map, in mm, of how far each region of the fixed scan could shift and fit as well. NaN outside the body.

    It is the root mean square of small shifts, each weighted by its likelihood: large where the cost's minimum is
    flat, or lies somewhere else.
    """
    with job(cancel):
        pair = Pair(fixed, moving, named(similarity) if isinstance(similarity, str) else similarity, initial=transform)
        level = P("ulevel", 0) + max(0, round(np.log2(pair.grid.size / P("uvox", 1_500_000)) / pair.ndim))
        step, cell = 2**level, P("ucell", 4) * 2**level
        counts = tuple(-(-size // cell) for size in pair.shape)
        labels = cube_labels([np.arange(-3, 4) if size > 1 else np.zeros(1) for size in pair.shape])

        def node_of(points: np.ndarray) -> np.ndarray:
            return np.ravel_multi_index(tuple((points // cell).astype(int).T), counts, mode="clip")

        matching = Matching(pair, level, 200_000, np.random.default_rng(0))
        costs = np.zeros((np.prod(counts), len(labels)), np.float32)
        add_candidate_costs(
            Lattice.at_rest(pair.shape, max(pair.shape), pair.ndim), matching, node_of, labels, step, costs
        )
        filled = np.bincount(node_of(matching.points), matching.weights, len(costs)).reshape(counts) / cell**pair.ndim
        costs = ndimage.gaussian_filter(
            costs.reshape(*counts, -1), P("usig", 1.5), axes=(0, 1, 2), truncate=2, mode="constant"
        )
        likelihoods = np.exp((costs.min(-1, keepdims=True) - costs) * P("ubeta", 10) / cell**pair.ndim)
        shifts_mm = (
            np.sqrt(likelihoods @ np.sum(labels**2, 1) / likelihoods.sum(-1) + 1 / 12) * step * pair.grid.spacing_mm[0]
        )

    grid = Grid.aligned(
        counts[-pair.ndim :], cell * pair.grid.spacing_mm, pair.grid.to_world(np.full(pair.ndim, (cell - 1) / 2))
    )
    body = ndimage.binary_dilation(filled > 0.5 * filled.max())
    return Image(np.where(body, shifts_mm, np.nan).astype(np.float32).reshape(grid.shape), grid.affine, "uncertainty")
