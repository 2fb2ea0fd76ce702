"""Normalised mutual information over the overlap only, for many poses at once (Pittaras 2013, section 1.3.4)."""

import numpy as np

from napari_mmreg.parallel import kernel, map_chunks
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.lookup import Lookup, cell_of, index_of, value_in
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.similarity.pair import Scan

_FULL_OVERLAP = 0.8  # from this share of the points on, more overlap earns nothing


def small_copy(scan: Scan, level: int) -> Pyramid:
    """The scan's intensities from 0 to 1 at a level, with NaN where it does not count."""
    values = Pyramid(rescaled(scan.volume, equalise=0.5), scan.volume.grid).array(level)
    weights = scan.weights.array(level)
    return Pyramid(np.where(weights >= 0.3 * weights.max(), values, np.nan), scan.volume.grid, level)


class OverlapNMI:
    """Compares `values` at `points` with the `other` scan. Both run from 0 to 1, and NaN in `other` is outside."""

    def __init__(self, points: np.ndarray, values: np.ndarray, other: Lookup, bins: int) -> None:
        self.points, self._other, self._bins = points, other, bins
        self._rows = np.minimum(values * bins, bins - 1).astype(np.uint32) * np.uint32(bins)
        counts = np.arange(len(points) + 1)
        self._n_log_n = (counts * np.log(np.maximum(counts, 1))).astype(np.float32)

    def measure(self, matrices: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """The NMI (eq. 1.24) and the share of points in the overlap, (..., 2), for (..., 4, 4) poses of the points."""
        to_index = (self._other.to_index @ matrices).astype(np.float32).reshape(-1, 3, 4)
        out, at = np.empty((len(to_index), 2)), self.points if points is None else points

        def work(start: int, stop: int) -> None:
            _measure(
                at, self._rows, self._other.array, to_index[start:stop], self._bins, self._n_log_n, out[start:stop]
            )

        map_chunks(work, len(out), 40_000 // len(at))
        return out.reshape(*matrices.shape[:-2], 2)

    def costs(self, matrices: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """−NMI, guarded: a small overlap loses what chance would give so few points, and then counts for less."""
        nmi, overlap = np.moveaxis(self.measure(matrices, points), -1, 0)
        by_chance = (self._bins - 1) ** 2 / (2 * overlap * len(self.points) + 1) / np.log(self._bins**2) / 2
        return -1 - np.maximum(nmi - 1 - by_chance, 1e-3) * np.minimum(overlap / _FULL_OVERLAP, 1)


@kernel
def _measure(
    points: np.ndarray,
    rows: np.ndarray,
    other: np.ndarray,
    poses: np.ndarray,
    bins: int,
    n_log_n: np.ndarray,
    out: np.ndarray,
) -> None:
    (nz, ny, nx), flat, half = other.shape, other.ravel(), np.float32(0.5)
    joint, scale = np.empty(bins * bins, np.uint32), np.float32(bins * 0.9999)
    for pose in range(len(poses)):
        joint[:], m = 0, poses[pose]
        for i in range(len(points)):
            z, y, x = index_of(m, points, i)
            if (
                (min(z, y, x) >= -half)
                & (z <= np.float32(nz) - half)
                & (y <= np.float32(ny) - half)
                & (x <= np.float32(nx) - half)
            ):
                at, steps, fractions = cell_of(other.shape, 1, (z, y, x))
                value = value_in(flat, at, steps, fractions)[0]
                if value == value:
                    joint[rows[i] + np.uint32(min(max(value, np.float32(0)), np.float32(1)) * scale)] += 1
        count, marginals, together = 0, 0.0, 0.0
        for a in range(bins):
            row = column = 0
            for b in range(bins):
                row, column = row + int(joint[a * bins + b]), column + int(joint[b * bins + a])
                together += n_log_n[joint[a * bins + b]]
            count, marginals = count + row, marginals + n_log_n[row] + n_log_n[column]
        joint_entropy = n_log_n[count] - together  # times the count, as the marginal entropies below
        out[pose, 0] = (2 * n_log_n[count] - marginals) / joint_entropy if joint_entropy > 1e-3 * count else 1.0
        out[pose, 1] = count / len(points)
