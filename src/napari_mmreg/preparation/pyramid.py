"""Arrays at every level of detail, read by (z, y, x) indices whether the scan is 2D or 3D."""

import numpy as np
from scipy.linalg import block_diag

from napari_mmreg.features.pooling import pool, pooled_grid
from napari_mmreg.geometry import Grid
from napari_mmreg.geometry.resample import index_matrix
from napari_mmreg.preparation.lookup import Lookup


def to_world(grid: Grid) -> np.ndarray:
    """The (n + 1, 4) matrix from a (z, y, x) index of a 2D or 3D grid to the world."""
    return np.pad(grid.affine, ((0, 0), (3 - grid.ndim, 0)))


def to_indices(grid: Grid, points: np.ndarray) -> np.ndarray:
    """(count, n) world points as float32 (z, y, x) indices of a 2D or 3D grid."""
    return np.pad(grid.to_index(points).astype(np.float32), ((0, 0), (3 - grid.ndim, 0)))


def lifted(matrix: np.ndarray) -> np.ndarray:
    """A matrix between indices as (4, 4). That of a 2D grid leaves z alone."""
    return block_diag(np.eye(4 - len(matrix)), matrix)


class Pyramid:
    """An array that is `first` halvings coarser than `grid`. Each further level is made when first asked for."""

    def __init__(self, array: np.ndarray, grid: Grid, first: int = 0) -> None:
        self._grids, self._first = {0: grid}, first
        self._waits = np.rint(np.log2(grid.spacing_mm / grid.spacing_mm.min())).astype(int)
        self._levels = {first: np.require(array, np.float32 if array.ndim == 3 else np.int8, ("C", "W"))}

    def array(self, level: int) -> np.ndarray:
        for coarser in range(self._first + 1, level + 1):
            if coarser not in self._levels:  # two threads may both make it, and get the same
                factors = self.factors(coarser) // self.factors(coarser - 1)
                self._levels[coarser] = pool(self._levels[coarser - 1], (1, *factors.tolist())[-3:])
        return self._levels[level]

    def factors(self, level: int) -> np.ndarray:
        """The voxels along each axis that one of a level stands for. Thick slices wait for the others to catch up."""
        return 2 ** np.maximum(level - self._waits, 0)

    def grid(self, level: int) -> Grid:
        if level not in self._grids:
            self._grids[level] = pooled_grid(self._grids[0], self.factors(level))
        return self._grids[level]

    def lookup(self, level: int, placing: np.ndarray) -> Lookup:
        """Read a level at points that the (n + 1, 4) matrix `placing` sends into its world."""
        to_index = index_matrix(self.grid(level))[:, [*range(self._grids[0].ndim), 3]] @ placing
        return Lookup(self.array(level), to_index.astype(np.float32))
