"""Statistics that several learners share."""

import numpy as np

from napari_mmreg.parallel import map_chunks

ROWS_PER_CHUNK = 8192


def equal_error_rate(matching: np.ndarray, differing: np.ndarray) -> float:
    """The error of the distance threshold that rejects as large a share of matches as it accepts of mismatches."""
    matching, differing = np.sort(matching, None), np.sort(differing, None)
    thresholds = np.r_[-np.inf, np.unique(np.r_[matching, differing])]
    rejected = 1 - np.searchsorted(matching, thresholds, "right") / len(matching)
    accepted = np.searchsorted(differing, thresholds, "right") / len(differing)
    return float(np.interp(0, accepted - rejected, accepted))


def cross_product(a: np.ndarray, b: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The sum over rows of weight × a ⊗ b, on the thread pool."""

    def work(start: int, stop: int) -> np.ndarray:
        return a[start:stop].T @ (b[start:stop] if weights is None else b[start:stop] * weights[start:stop, None])

    return np.sum(map_chunks(work, len(a), ROWS_PER_CHUNK), 0, dtype=float)


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix` in float32, on the thread pool."""
    out, matrix = np.empty((len(rows), *matrix.shape[1:]), np.float32), matrix.astype(np.float32)
    map_chunks(lambda a, b: np.matmul(rows[a:b], matrix, out=out[a:b]), len(rows), ROWS_PER_CHUNK)
    return out


def affine(rows: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """`product` with a layer, whose last row is its bias."""
    out = product(rows, layer[:-1])
    out += layer[-1].astype(np.float32)
    return out


def chain(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The one layer that does what two do with no rectifier between them."""
    joined = first @ second[:-1]
    joined[-1] += second[-1]
    return joined


def whitening(samples: np.ndarray, floor: float = 1e-3) -> np.ndarray:
    """The layer that centres (count, features) samples and gives their principal components unit variance.

    Components come strongest first. `floor`, a share of the mean variance, keeps faint ones from being amplified.
    """
    mean = samples.mean(0, dtype=float)
    centred = samples - mean.astype(np.float32)
    variances, axes = np.linalg.eigh(cross_product(centred, centred) / len(samples))
    matrix = (axes / np.sqrt(variances.clip(0) + floor * variances.mean() + 1e-12))[:, ::-1]
    return np.vstack([matrix, -mean @ matrix]).astype(np.float32)
