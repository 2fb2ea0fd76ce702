"""Telling a scan's data from its padding."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.parallel import map_items
from napari_mmreg.preparation.aperture import beyond_aperture
from napari_mmreg.preparation.grids import working_spacing_mm
from napari_mmreg.preparation.volume import Volume, even_sample

_MARGIN_VOXELS = 8


@dataclass(frozen=True, eq=False)
class Cleaned(Image):
    """What `clean` returns."""

    colour: Image | None = field(default=None, kw_only=True, repr=False)
    """The image that it was made from, if that was in colour. Trained models read it."""


def clean(image: Image) -> Cleaned:
    """The image as grey float32, cropped to its content, and NaN wherever it holds no data.

    No data means a non-finite value, a padding value far below all others, or blank planes beyond a flat cut.
    """
    colour, image = image if image.has_channels else None, image.grey()
    array = np.require(image.array, np.float32, ("C", "W"))
    low, high = np.fmin.reduce(array, axis=None, initial=np.inf), np.fmax.reduce(array, axis=None, initial=-np.inf)
    if np.isinf([low, high]).any():
        array = np.where(np.isfinite(array), array, np.nan)
        low, high = np.fmin.reduce(array, axis=None, initial=np.inf), np.fmax.reduce(array, axis=None, initial=-np.inf)
    if low > high:
        raise InputError(f"{image.name} has no finite value, so there is nothing to align")
    if low == high:
        raise InputError(f"{image.name} is constant (every voxel is {low:g}), so there is nothing to align")
    padding = _padding_value(array, low)
    content = np.isfinite(array) & (array != padding) if padding > low else array > low
    box = _content_box(array, content)
    array = array[box]
    if padding == low and _is_sentinel(array, low):
        array = np.where(content[box], array, np.nan)
    image = replace(image, array=np.ascontiguousarray(array), affine=image.grid[box].affine)
    return Cleaned(**{part.name: getattr(image, part.name) for part in fields(Image)}, colour=colour)


def _padding_value(array: np.ndarray, low: float) -> float:
    """The value that fills a whole outer plane (0 around a CT, white around a slide), or else the lowest."""
    for axis in range(array.ndim):
        for end in (0, -1):
            face = array.take(end, axis)
            if array.shape[axis] > 1 and face.size > 1 and face.min() == face.max():
                return float(face.flat[0])
    return low


def _is_sentinel(array: np.ndarray, low: float) -> bool:
    """Whether the lowest value is negative and lies far below the rest, as −3024 does in a CT."""
    values = even_sample(array)
    rest = np.unique(values[values > low])
    return bool(low < 0 and len(rest) > 32 and rest[0] - low > 0.25 * (np.quantile(rest, 0.9) - rest[0]))


def _content_box(array: np.ndarray, content: np.ndarray) -> tuple[slice, ...]:
    """The content's bounding box, with a margin on the sides where it ends in an outline and not in a flat cut."""
    box = []
    for axis, size in enumerate(array.shape):
        areas = np.count_nonzero(content, axis=tuple(other for other in range(array.ndim) if other != axis))
        ends = np.flatnonzero(areas)[[0, -1]]
        margins = [_MARGIN_VOXELS, _MARGIN_VOXELS]
        for side, (end, inward) in enumerate(zip(ends, (1, -1), strict=True)):
            inner = int(np.clip(end + 2 * inward, *ends))
            if areas[inner] > 0.4 * areas.max() and len(np.unique(array.take(inner, axis))) > 8:
                margins[side] = 0
        box.append(slice(max(ends[0] - margins[0], 0), min(ends[1] + 1 + margins[1], size)))
    return tuple(box)


def clean_pair(fixed: Image, moving: Image) -> tuple[Image, Image]:
    """`clean` both. A scan that shows far less than the other, like an ultrasound cone, also loses its blank surround.

    Otherwise blank voxels stay, since the outline of a body against them is worth aligning.
    """
    fixed, moving = map_items(lambda image: _within_aperture(clean(image)), (fixed, moving))
    fixed, moving = map_items(lambda sides: _without_surround(*sides), ((fixed, moving), (moving, fixed)))
    return fixed, moving


def _within_aperture(image: Image) -> Image:
    beyond = beyond_aperture(image.array)
    return image if beyond is None else image.with_array(np.where(beyond, np.float32(np.nan), image.array))


def _without_surround(image: Image, other: Image) -> Image:
    values, others = (sample[np.isfinite(sample)] for sample in map(even_sample, (image.array, other.array)))
    if not len(values) or not len(others) or np.mean(values == values.min()) < 0.1:
        return image
    shown = np.mean(values > values.min()) * _extent(image)
    others = np.minimum(others, np.quantile(others, 0.8))
    if (
        shown > 0.68**image.ndim * np.mean(others > threshold_otsu(others)) * _extent(other)
        or len(np.unique(values)) <= 32
    ):
        return image
    surround = ndimage.maximum_filter(ndimage.maximum_filter(image.array, 3) <= values.min(), 5)
    if np.mean(ndimage.minimum_filter(image.array, 3) > values.min()) < 0.5 * np.mean(values > values.min()):
        return image  # sparse, as fibres or vessels are: the blank between them is data
    return image.with_array(np.where(surround, np.nan, image.array))


def _extent(image: Image) -> float:
    return float(image.grid.size * abs(np.linalg.det(image.affine)))


def to_volume(image: Image, spacing_mm: float | None = None) -> Volume:
    """One scan on a working grid of its own, as registration would see it."""
    image = clean(image)
    return Volume.of(image, Grid.covering(image.grid.corners(), working_spacing_mm(image, wanted_mm=spacing_mm)))
