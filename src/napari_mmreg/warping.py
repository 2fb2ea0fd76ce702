"""Warping what a user hands over, without inventing values: ids stay ids, and the fill is the image's background."""

import warnings

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.geometry.resample import readable
from napari_mmreg.io.labels import Labels
from napari_mmreg.io.source import Notify
from napari_mmreg.parallel import map_chunks

_SAMPLE_VOXELS = 1_000_000
_WHOLE_WITHIN = 1e-2  # a file's scaling can leave ids this far from whole
_FEW_IDS = 12  # so few may be nested, like the parts of a tumour, and then look like a ramp
_AIR_HU = -1000.0


def looks_like_labels(image: Image) -> bool:
    """Whether an image is flat regions of whole numbers with sharp borders, whatever its type and number of ids.

    A scan differs in one of three ways: noise makes neighbours unequal, an edge passes through values between its two
    sides, or, if it is smooth and coarsely rounded, it changes by one level at a time.
    """
    if image.has_channels:
        return False
    lines = _varied_lines(image)
    if lines.dtype.kind == "f":
        lines = np.nan_to_num(lines, posinf=0.5, neginf=0.5)
        misses, lines = np.abs(lines - np.rint(lines)), np.rint(lines)
        if misses.max() > (_WHOLE_WITHIN if np.ptp(lines) else 0):
            return False
    ids, ranks, counts = np.unique(lines, return_inverse=True, return_counts=True)
    if len(ids) <= 2:
        return True
    ranks = ranks.reshape(lines.shape)
    steps, inside = np.diff(ranks), ranks != counts.argmax()
    within, borders = steps[inside[:, 1:] & inside[:, :-1]], int(np.count_nonzero(steps)) or 1
    flat = np.count_nonzero(within) <= 0.5 * within.size
    sharp = np.count_nonzero(steps[:, 1:] * steps[:, :-1] > 0) < 0.2 * borders
    graded = len(ids) > _FEW_IDS and np.count_nonzero(np.abs(steps) == 1) > 0.6 * borders
    return bool(flat and sharp and not graded)


def _varied_lines(image: Image) -> np.ndarray:
    """A sample of the lines along the finest axis that are not constant, so that a few small lesions are not missed."""
    axis = image.ndim - 1 - int(np.argmin(image.grid.spacing_mm[::-1].round(6)))
    lines = np.moveaxis(image.array, axis, -1)
    varied = lines.min(-1) != lines.max(-1)
    if not varied.any():
        return lines[..., 0].reshape(-1, lines.shape[-2])
    places = np.argwhere(varied)
    return lines[tuple(places[:: -(-len(places) * lines.shape[-1] // _SAMPLE_VOXELS)].T)]


def background(image: Image) -> np.ndarray:
    """The value, or colour, of an image's surroundings: air in a CT, white on a slide, 0 or NaN in a z-map.

    A background lies on the border, and is blank or at an end of the image's range. If none shows, it is 0.
    """
    channels = image.array.shape[image.ndim :]
    nothing = np.zeros(channels, np.float32)
    if channels not in ((), (3,), (4,)):
        return nothing
    most = round(_SAMPLE_VOXELS ** (1 / image.ndim) / 2)
    small = image.with_array(
        image.array[np.ix_(*(np.linspace(0, n - 1, min(n, most)).astype(int) for n in image.grid.shape))].astype("f4")
    )
    grey, on_border = small.grey().array, np.ones(small.grid.shape, bool)
    on_border[(slice(1, -1),) * image.ndim] = False
    border, known = grey[on_border], grey[np.isfinite(grey)]
    if np.isnan(border).mean() > 0.5 and not channels:
        return nothing + np.nan
    if np.mean(border == 0) > 0.5 or not known.size:
        return nothing
    low, high = np.percentile(known, [0.1, 99.9])
    near = 0.1 * (high - low)
    dark, bright = grey <= low + near, grey >= high - near
    dark_share, bright_share = dark[on_border].mean(), bright[on_border].mean()
    if low < _AIR_HU / 2 and dark.mean() > 0.02:  # a pile of air, where a signed map has only a thin tail
        return np.median(small.array[dark], axis=0)
    if low < 0 and image.modality == "CT":  # cropped to the body
        return nothing + _AIR_HU
    if bright_share > max(dark_share, 0 if channels else 0.25):
        return np.median(small.array[bright & on_border], axis=0)
    if dark_share > 0.25 and not 0 <= low <= near:  # normalised, or with a camera's offset
        return np.median(small.array[dark & on_border], axis=0)
    return nothing


def warp(
    image: Image,
    transform: Transform,
    grid: Grid,
    *,
    labels: bool | None = None,
    notify: Notify = warnings.warn,
    may_miss: bool = False,
) -> Image:
    """Bring an image onto `grid`, through a transform from the grid's points to the image's.

    With `labels`, ids and dtype are kept, and the fill is 0. Otherwise values are interpolated linearly, and the fill
    is the image's `background`. By default `Labels` are labels, and so is what `looks_like_labels`, of which `notify`
    is told. Unless it `may_miss`, an image that the grid does not reach at all is refused.
    """
    if labels is None:
        labels = isinstance(image, Labels) or looks_like_labels(image)
        if labels and not isinstance(image, Labels):
            notify(f"{image.name} looks like a label map, so its ids were kept and not interpolated.")
    fill = np.zeros(()) if labels else background(image)
    if fill.ndim:
        warped = _with_channels(readable(image), transform, grid, fill)
    else:
        warped = resample(image, grid, transform, labels=labels, fill=float(fill))
    first = warped.array[..., 0] if fill.ndim else warped.array
    if not may_miss and _is_constant(first) and not _reaches(grid, transform, image.grid):
        raise InputError(
            f"{image.name} lies wholly outside the transform's reach; "
            "check that it belongs with the moving image, and that the transform runs the right way"
        )
    return warped


def _with_channels(image: Image, transform: Transform, grid: Grid, fill: np.ndarray) -> Image:
    """Bytes stay bytes, so that a colour picture stays one in any format. Only a strip at a time is held as floats."""
    placed = resample(image, grid[:1], transform)  # which also refuses other dimensions
    array = np.empty(grid.shape + fill.shape, image.array.dtype)

    def work(start: int, stop: int) -> None:
        strip = resample(image, grid[start:stop], transform, fill=np.nan).array
        np.copyto(strip, fill, where=np.isnan(strip))
        array[start:stop] = np.rint(strip, out=strip) if array.dtype == np.uint8 else strip

    map_chunks(work, len(array), _SAMPLE_VOXELS * len(array) // grid.size)
    return placed.with_array(array)


def _is_constant(array: np.ndarray) -> bool:
    return not np.fmin.reduce(array, None) < np.fmax.reduce(array, None)


def _reaches(grid: Grid, transform: Transform, target: Grid) -> bool:
    whole = Image(np.ones(target.shape, bool), target.affine)
    return bool(resample(whole, grid, transform, labels=True).array.any())
