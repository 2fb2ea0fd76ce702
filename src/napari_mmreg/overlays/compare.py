"""The fixed and the warped moving image in one RGB picture, as uint8."""

import numpy as np
from skimage.feature import canny

from napari_mmreg.geometry import Grid
from napari_mmreg.overlays.fused import as_bytes, fusion
from napari_mmreg.overlays.pair import Overlaid
from napari_mmreg.overlays.planes import coordinates_mm, shown_axes

_BORDER_COLOUR, _EDGE_COLOUR = (255, 200, 0), (0, 255, 0)


def fixed_alone(pair: Overlaid, block: Grid) -> np.ndarray:
    return as_bytes(pair.fixed_brightness(block))


def moving_alone(pair: Overlaid, block: Grid) -> np.ndarray:
    return as_bytes(pair.moving_brightness(block))


def _either(pair: Overlaid, block: Grid, shows_moving: np.ndarray) -> np.ndarray:
    return as_bytes(np.where(shows_moving, pair.moving_brightness(block), pair.fixed_brightness(block)))


def _odd_tiles(pair: Overlaid, block: Grid, tiles: int) -> np.ndarray:
    along, corner = coordinates_mm(block), pair.fixed.grid.corners(0.5).min(0)[::-1]
    rows, columns = (((along[axis] - corner[axis]) * tiles // pair.extent_mm) % 2 for axis in shown_axes(block))
    return rows != columns


def checkerboard(pair: Overlaid, block: Grid, tiles: int = 8) -> np.ndarray:
    """Squares from each image in turn, `tiles` of them along the fixed image's longest side."""
    return _either(pair, block, _odd_tiles(pair, block, tiles))


def _right_of_mm(block: Grid, point: np.ndarray) -> np.ndarray:
    columns = shown_axes(block)[1]
    return coordinates_mm(block)[columns] - point[::-1][columns]


def fusion_and_checkerboard(pair: Overlaid, block: Grid, tiles: int = 8, blend: float = 0.5) -> np.ndarray:
    """The fusion in the left half of the fixed image, and the checkerboard in its right half."""
    columns = shown_axes(block)[1]
    middle, before = int((_right_of_mm(block, pair.fixed.grid.centre) <= 0).sum()), (slice(None),) * columns
    if min(middle, block.shape[columns] - middle) < 2:  # a single column would not tell which plane it is of
        return fusion(pair, block, blend) if middle > 1 else checkerboard(pair, block, tiles)
    left, right = block[(*before, slice(middle))], block[(*before, slice(middle, None))]
    return np.concatenate([fusion(pair, left, blend), checkerboard(pair, right, tiles)], columns)


def _divided(pair: Overlaid, block: Grid, inside_mm: np.ndarray) -> np.ndarray:
    """Moving where a signed distance is positive and fixed elsewhere, with the border drawn."""
    picture = _either(pair, block, inside_mm > 0)
    border = np.abs(inside_mm) < block.spacing_mm[shown_axes(block)[1]] / 2
    picture[np.broadcast_to(border, block.shape)] = _BORDER_COLOUR
    return picture


def swipe(pair: Overlaid, block: Grid, cursor: np.ndarray) -> np.ndarray:
    """Fixed to the left of a world point, and moving to its right."""
    return _divided(pair, block, _right_of_mm(block, cursor))


def spyglass(pair: Overlaid, block: Grid, cursor: np.ndarray, radius_mm: float) -> np.ndarray:
    """Moving in a circle around a world point, and fixed outside it."""
    along = coordinates_mm(block)
    rows, columns = (along[axis] - cursor[::-1][axis] for axis in shown_axes(block))
    return _divided(pair, block, radius_mm - np.sqrt(rows**2 + columns**2))


def edges(pair: Overlaid, block: Grid) -> np.ndarray:
    """The fixed image's Canny edges, drawn over the moving image."""
    picture, shown = moving_alone(pair, block), shown_axes(block)
    fixed = np.moveaxis(pair.fixed_brightness(block), shown, (-2, -1))
    pixels = np.moveaxis(picture, shown, (-3, -2))
    sigma = float(np.clip(pair.fixed.grid.spacing_mm.min() / block.spacing_mm[list(shown)].min(), 1.2, 4))
    for index in np.ndindex(fixed.shape[:-2]):
        # A step of height h has a Sobel response of about 3.2 h / σ: edges start at a sixth of the window.
        pixels[index][canny(fixed[index], sigma, 0.25 / sigma, 0.5 / sigma, mode="nearest")] = _EDGE_COLOUR
    return picture
