"""The edge of an instrument's view: a camera's aperture, an ultrasound fan, CT's circle, a turned picture's frame.

It lies where the instrument put it, so aligning it would hold the anatomy back. It is told from a body's outline by its
shape: one circle and a few straight lines describe it to within a pixel.
"""

import numpy as np
from scipy import ndimage

from napari_mmreg.preparation.volume import even_sample

_SIDE = 256  # pixels of the copy that is examined
_FLAT = 0.02  # of the range of values: the noise that a picture's surround may have
_LINES, _EXPLAINED, _STRAIGHT = 4, 0.85, 0.8


def beyond_aperture(array: np.ndarray) -> np.ndarray | None:
    """True outside the instrument's view and on its rim, in a shape that broadcasts to the array's; None if no edge.

    In a volume only a circle that all slices share counts, since a limb's outline can be straight.
    """
    low, high = np.nanquantile(even_sample(array), [0.001, 0.999])
    if array.ndim == 2:
        return _beyond(array, _FLAT * (high - low), _LINES)
    for axis in range(3):
        some = array.take(np.linspace(0, array.shape[axis] - 1, 5).astype(int), axis)
        if (beyond := _beyond(np.abs(some - array.flat[0]).max(axis), 0, 0)) is not None:
            return np.expand_dims(beyond, axis)
    return None


def _beyond(picture: np.ndarray, noise: float, lines: int) -> np.ndarray | None:
    step = -(-max(picture.shape) // _SIDE)
    small = picture[step // 2 :: step, step // 2 :: step]
    if min(small.shape) < _SIDE // 8:
        return None
    blank = np.abs(small - np.sort(small[[1, 1, -2, -2], [1, -2, 1, -2]])[1]) <= noise
    pieces, count = ndimage.label(~blank)
    if blank.mean() < 0.01 or not count:
        return None
    shown = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    outside = ndimage.label(np.pad(~shown, 1, constant_values=True))[0][1:-1, 1:-1] == 1
    if outside[[1, 1, -2, -2], [1, -2, 1, -2]].sum() < 3:  # any short stretch of an outline looks like an arc
        return None
    edge = np.vstack([np.argwhere(np.diff(outside, axis=axis)) + np.eye(2)[axis] / 2 for axis in (0, 1)])
    rim = ndimage.maximum_filter(outside, 3 + 2 * (max(small.shape) // 64))
    if len(edge) < min(small.shape) / 2 or rim.mean() > 0.9 or np.nanstd(small[~rim]) <= noise:
        return None
    if _share_explained(edge[:: 1 + len(edge) // 300], lines, max(small.shape)) < _EXPLAINED:
        return None
    return rim[
        np.ix_(*(np.minimum(np.arange(n) // step, m - 1) for n, m in zip(picture.shape, rim.shape, strict=True)))
    ]


def _share_explained(points: np.ndarray, lines: int, size: int) -> float:
    """The share of the points that one circle and some lines pass through, each found from random triples."""
    rng, left, near = np.random.default_rng(0), points @ [1, 1j], 0.5 + size / 400
    for found in range(1 + lines):
        if len(left) < 3:
            break
        a, b, c = left[rng.integers(len(left), size=(3, 100, 1))]
        ratio = (c - a) / (b - a + 1e-9)
        centre = a + (b - a) * (ratio - abs(ratio) ** 2) / (2j * ratio.imag + 1e-9)
        misses = abs(left - centre) - abs(a - centre), ((left - a) * np.exp(-1j * np.angle(b - a))).imag
        on_circle, on_line = (met[met.sum(1).argmax()] for met in np.abs(misses) < near)
        if found and on_line.sum() < _STRAIGHT * on_circle.sum():
            break  # the rest is curved, and a line would only touch it
        left = left[~(on_line if found else on_circle)]
    return 1 - len(left) / len(points)
