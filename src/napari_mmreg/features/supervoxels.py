"""A scan as a graph of small regions that keep to its edges, by local k-means on position and value (SLIC)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from napari_mmreg.features.smoothing import smooth
from napari_mmreg.parallel import kernel, map_chunks, map_items, together

_ROUNDS = 3
_COMPACTNESS = 10.0  # the difference in value that is as far as one step between centres


@kernel
def _assign(
    values: np.ndarray, centres: np.ndarray, step: int, weight: float, start: int, stop: int, out: np.ndarray
) -> None:
    """Give each voxel of some rows to the nearest of the centres that began in the eight cells around it."""
    _, ny, nx, channels = values.shape
    cz, cy, cx, _ = centres.shape
    for row in range(start, stop):
        z, y = divmod(row, ny)
        z0, y0 = (z - step // 2) // step, (y - step // 2) // step
        for x in range(nx):
            x0, best = (x - step // 2) // step, np.float32(1e30)
            for k in range(max(z0, 0), min(z0 + 2, cz)):
                for j in range(max(y0, 0), min(y0 + 2, cy)):
                    for i in range(max(x0, 0), min(x0 + 2, cx)):
                        dz, dy, dx = centres[k, j, i, 0] - z, centres[k, j, i, 1] - y, centres[k, j, i, 2] - x
                        cost = weight * (dz * dz + dy * dy + dx * dx)
                        for channel in range(channels):
                            cost += (centres[k, j, i, 3 + channel] - values[z, y, x, channel]) ** 2
                        if cost < best:
                            best, out[z, y, x] = cost, (k * cy + j) * cx + i


@kernel
def _sum_regions(values: np.ndarray, regions: np.ndarray, sums: np.ndarray) -> None:
    """Each region's summed (z, y, x), values and 1."""
    nz, ny, nx, channels = values.shape
    for z in range(nz):
        for y in range(ny):
            for x in range(nx):
                at = regions[z, y, x]
                sums[at, 0] += z
                sums[at, 1] += y
                sums[at, 2] += x
                for channel in range(channels):
                    sums[at, 3 + channel] += values[z, y, x, channel]
                sums[at, 3 + channels] += 1


def _means(values: np.ndarray, regions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sums = np.zeros((count, 4 + values.shape[3]))
    _sum_regions(values, regions, sums)
    return (sums[:, :-1] / np.maximum(sums[:, -1:], 1)).astype(np.float32), sums[:, -1].astype(np.float32)


def _slic(values: np.ndarray, step: int) -> np.ndarray:
    """int32 (z, y, x) regions, numbered from 0 without gaps."""
    shape = values.shape[:3]
    cells = tuple(-(-size // step) for size in shape)
    regions = np.ravel_multi_index(np.ix_(*(np.arange(size) // step for size in shape)), cells).astype(np.int32)
    weight = np.float32((_COMPACTNESS / step) ** 2)
    for _ in range(_ROUNDS):
        means, sizes = _means(values, regions, int(np.prod(cells)))
        means[sizes == 0] = 1e9
        centres = means.reshape(*cells, -1)
        map_chunks(
            lambda start, stop: _assign(values, centres, step, weight, start, stop, regions),  # noqa: B023
            shape[0] * shape[1],
            (1 << 17) // shape[2],
        )
    return (np.cumsum(np.bincount(regions.ravel()) > 0, dtype=np.int32) - 1)[regions]


def _slopes(values: np.ndarray) -> np.ndarray:
    """The length of the gradient, over all channels."""
    squares = np.zeros(values.shape[:3], np.float32)
    for channel in range(values.shape[3]):
        blurred = smooth(values[..., channel], 0.6)
        for axis in np.flatnonzero(np.array(squares.shape) > 1).tolist():
            squares += np.square(np.gradient(blurred, axis=axis))
    return np.sqrt(squares)


def _faces(regions: np.ndarray, slopes: np.ndarray) -> sparse.coo_array:
    """For each two regions that touch: the voxel faces between them as the real part, and their summed slopes."""
    count = int(regions.max()) + 1

    def across(axis: int) -> sparse.csr_array:
        low, high = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        differ = regions[low] != regions[high]
        faces = 1 + np.complex64(0.5j) * (slopes[low][differ] + slopes[high][differ])
        return sparse.coo_array((faces, (regions[low][differ], regions[high][differ])), (count, count)).tocsr()

    along_z, along_y, along_x = map_items(across, range(3))
    one_way = along_z + along_y + along_x
    return (one_way + one_way.T).tocoo()


@dataclass(frozen=True, eq=False)
class Supervoxels:
    """Arrays are per region, or per arc. Two regions that touch have an arc each way, and arcs are sorted by tail."""

    regions: np.ndarray
    """int32 (z, y, x): the region of each voxel."""
    step: int
    """The usual distance between centres, in voxels."""
    sizes: np.ndarray
    centres: np.ndarray
    values: np.ndarray
    """(regions, channels) means."""
    grain: np.ndarray
    """The first channel's mean distance from its local mean."""
    tails: np.ndarray
    heads: np.ndarray
    areas: np.ndarray
    """In voxel faces."""
    lengths: np.ndarray
    """Between the centres, in steps."""
    contrasts: np.ndarray
    """The difference between the means plus the slope at the border, which sees a thin line between equal means."""

    @classmethod
    def of(cls, values: np.ndarray, step: int) -> "Supervoxels":
        """From float32 (z, y, x, channel) values, in which ordinary tissue is about 130 above the background."""
        first = values[..., 0]
        regions, slopes, grain = together(
            lambda: _slic(values, step), lambda: _slopes(values), lambda: np.abs(first - smooth(first, 1.0))
        )
        faces = _faces(regions, slopes)
        means, sizes = _means(np.concatenate([values, grain[..., None]], 3), regions, faces.shape[0])
        centres, looks, (tails, heads) = means[:, :3], means[:, 3:-1], faces.coords
        lengths = np.maximum(np.linalg.norm(centres[tails] - centres[heads], axis=1) / step, 0.5)
        contrasts = np.linalg.norm(looks[tails] - looks[heads], axis=1) + faces.data.imag / faces.data.real
        areas = faces.data.real.copy()
        return cls(regions, step, sizes, centres, looks, means[:, -1], tails, heads, areas, lengths, contrasts)

    def __len__(self) -> int:
        return len(self.sizes)

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """The (regions, regions) matrix with a weight for each arc."""
        starts = np.searchsorted(self.tails, np.arange(len(self) + 1, dtype=self.tails.dtype)).astype(self.heads.dtype)
        return sparse.csr_array((weights, self.heads, starts), (len(self), len(self)))

    def tally(self, regions: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
        """float32 (classes, regions): how many of some voxels, given by region and label, each has."""
        cells = labels.ravel().astype(np.intp) * len(self) + regions.ravel()
        return np.bincount(cells, minlength=classes * len(self)).reshape(classes, -1).astype(np.float32)
