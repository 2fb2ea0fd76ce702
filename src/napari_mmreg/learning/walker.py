"""How labels spread between supervoxels: by random walks, and along the paths that cross the fewest edges."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from napari_mmreg.features.supervoxels import Supervoxels

_NOISE, _LOCAL = 3.0, 0.2  # an edge is measured in units of this much contrast, plus this share of that around it
_LEAK = 1e-3  # of a walk through the strongest edge
_STEP = 3.0  # the contrast that is as far as one step
_ACROSS = 33  # regions along the side of a volume, on which distances were tuned
_FAR = 6.0


class Walker:
    """Distances are relative to the size of the scan, so they do not depend on its resolution."""

    def __init__(self, graph: Supervoxels) -> None:
        self.graph = graph
        ndim = 2 + (len(graph.regions) > 1)
        self.scale = _ACROSS / len(graph) ** (1 / ndim)
        touching = graph.matrix(graph.areas)
        surface = touching.sum(1) + np.float32(1e-6)
        around = graph.matrix(graph.areas * graph.contrasts).sum(1) / surface
        for _ in range(4):
            around = touching @ around / surface
        edges = graph.contrasts / (_NOISE + _LOCAL * (around[graph.tails] + around[graph.heads]) / 2)
        openings = graph.areas / graph.lengths * np.float32(3 / graph.step ** (ndim - 1))
        conductances = graph.matrix(openings * (np.exp(-edges) + np.float32(_LEAK)))
        self._laplacian = sparse.diags_array(conductances.sum(1)) - conductances
        self._costs = graph.matrix(0.01 * self.scale * (_STEP * graph.lengths + graph.contrasts).astype(float))

    def arrivals(self, stops: np.ndarray, wanted: np.ndarray, steps: int) -> np.ndarray:
        """From each region, the chance that a walk ends at a wanted stop (the random walker of Grady 2006).

        `stops` is each region's rate of ending a walk, and `wanted` the part of that rate which counts. `steps` of
        conjugate gradients carry a label across as many regions of a volume.
        """
        system = (self._laplacian + sparse.diags_array(stops)).tocsr()
        jacobi = sparse.diags_array(1 / system.diagonal())
        return linalg.cg(system, wanted, rtol=1e-7, maxiter=int(steps / self.scale), M=jacobi)[0].clip(0, 1)

    def distances(self, starts: np.ndarray, limit: float = _FAR) -> np.ndarray:
        """The length of the easiest path from the regions in a mask: about 3 across even tissue as wide as the scan."""
        found = csgraph.dijkstra(self._costs, indices=np.flatnonzero(starts), min_only=True, limit=limit)
        return np.minimum(found, limit).astype(np.float32)

    def _numbered(self, members: np.ndarray) -> np.ndarray:
        """The connected pieces of a mask, from 1, and 0 outside it."""
        kept, numbers = np.flatnonzero(members), np.zeros(len(members), np.int32)
        numbers[kept] = 1 + csgraph.connected_components(self._costs[kept][:, kept], directed=False)[1]
        return numbers

    def pieces(self, members: np.ndarray) -> Iterator[np.ndarray]:
        """The connected pieces of a mask, as masks."""
        numbers = self._numbered(members)
        return (numbers == number for number in range(1, numbers.max() + 1))

    def joined(self, members: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The pieces of a mask that hold one of the `starts`."""
        numbers = self._numbered(members)
        return members & np.isin(numbers, numbers[starts])
