"""How fine an overlay's grid is. Only the plane on the canvas changes, so that the slider keeps the image's step."""

from napari.components import ViewerModel

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid
from napari_mmreg.viewer.layers.world import plane_axes

_PICTURE_PIXELS, _LINE_PIXELS = 320, 520


def sharp(viewer: ViewerModel, grid: Grid, pixels: int = _PICTURE_PIXELS) -> Grid:
    """With large voxels split, so that the borders of tiles are sharp."""
    return overlays.refined(grid, plane_axes(viewer, grid.ndim), pixels)


def capped(viewer: ViewerModel, grid: Grid) -> Grid:
    """For a deformation, which is smooth, and for what is drawn several times a second."""
    pixel_mm = (grid.spacing_mm * grid.shape).max() / _LINE_PIXELS
    return overlays.no_finer(grid, plane_axes(viewer, grid.ndim), pixel_mm)


def for_lines(viewer: ViewerModel, grid: Grid) -> Grid:
    """Over an image's own grid, with about a pixel for each of the screen's."""
    return capped(viewer, sharp(viewer, overlays.aligned_grid(grid), _LINE_PIXELS))
