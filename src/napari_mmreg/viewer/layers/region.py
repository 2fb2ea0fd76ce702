"""The part of the fixed image that is to be registered alone: a dragged box, or what a Shapes layer encloses."""

from collections.abc import Callable
from functools import partial

import numpy as np
from napari import layers
from napari.components import ViewerModel
from psygnal import Signal
from skimage.draw import polygon2mask

from napari_mmreg import overlays
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.geometry.grid import apply_affine
from napari_mmreg.viewer.layers import resolution
from napari_mmreg.viewer.layers.crosshair import Drag, Press
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.layers.world import layer_matrix
from napari_mmreg.viewer.state.workspace import Workspace

_COLOUR, _VOXELS = (255, 225, 0), 2_000_000
_FEWEST_VOXELS_ACROSS = 4


def polygons_of(viewer: ViewerModel, shapes: layers.Shapes, ndim: int) -> list[np.ndarray]:
    """The corners of each closed shape, as LPS points."""
    matrix, found = layer_matrix(viewer, shapes), []
    for corners, kind in zip(shapes.data, shapes.shape_type, strict=True):
        if kind == "ellipse":  # its data are the corners of the box around it
            angles = np.linspace(0, 2 * np.pi, 48)[:, None]
            half_axes = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
            corners = corners.mean(0) + np.cos(angles) * half_axes[0] + np.sin(angles) * half_axes[1]
        if kind in ("ellipse", "rectangle", "polygon"):
            points = apply_affine(matrix, corners)[:, : -ndim - 1 : -1]
            found.append(np.pad(points, ((0, 0), (0, ndim - points.shape[1]))))
    return found


def enclosed(polygons: list[np.ndarray], grid: Grid) -> Image:
    """A mask on an aligned grid of what the polygons enclose.

    Those in one slice reach through the whole volume. Drawn in several, each reaches halfway to the next, and none past
    the outermost. Those drawn in different planes cut each other.
    """
    mask, by_plane = np.ones((1, *grid.shape)[-3:], bool), dict[int, list[np.ndarray]]()
    for polygon in polygons:
        indices = np.pad(grid.to_index(polygon), ((0, 0), (3 - grid.ndim, 0)))
        by_plane.setdefault(int(np.ptp(indices, axis=0).argmin()), []).append(indices)
    for across, drawn in by_plane.items():
        stacked, slices = np.moveaxis(mask, across, 0), dict[int, np.ndarray]()
        for indices in drawn:
            at = round(indices[0, across])
            slices[at] = polygon2mask(stacked.shape[1:], np.delete(indices, across, 1)) | slices.get(at, False)
        for index, plane in enumerate(stacked):
            is_between = len(slices) == 1 or min(slices) <= index <= max(slices)
            plane &= slices[min(slices, key=lambda at: abs(at - index))] & is_between
    return Image(mask.reshape(grid.shape).view(np.uint8), grid.affine, "region")


class Region:
    """It is outlined in yellow in every plane, and forgotten when another image becomes the fixed one."""

    changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._of = workspace, workspace.roles["fixed"]
        self.box: np.ndarray | None = None
        """Its lowest and its highest LPS corner."""
        self.shapes: layers.Shapes | None = None
        self._outline = OverlayLayer(workspace, 4, self.clear, interpolation2d="linear")
        workspace.layers_changed.connect(self._on_layers)
        workspace.viewer.dims.events.order.connect(self._draw)

    def _on_layers(self) -> None:
        before, self._of = self._of, self._workspace.roles["fixed"]
        if before is not self._of and self._of is not None:
            self.clear()

    def clear(self) -> None:
        self.use(None)

    def use(self, shapes: layers.Shapes | None) -> None:
        if self.shapes is not None:
            self.shapes.events.data.disconnect(self._on_shapes)
        self.box, self.shapes = None, shapes
        if shapes is not None:
            shapes.events.data.connect(self._on_shapes)
        self._draw()

    def _on_shapes(self, event: object) -> None:
        if getattr(event, "action", "") in ("added", "changed", "removed"):
            self._draw()

    def drag_box(self, press: Press) -> Drag:
        """A first box is as deep as it is wide. A drag in another plane then sets that depth."""
        kept, depth = self.box, 2 - press.across
        if self.shapes is not None:
            self.clear()

        def drag(point: np.ndarray) -> None:
            box = np.sort([press.point, point], axis=0)
            sides = np.delete(box[1] - box[0], [depth] * (len(point) == 3))
            if sides.min() > 0:
                if len(point) == 3:
                    is_cut = kept is not None and kept[0, depth] <= point[depth] <= kept[1, depth]
                    box[:, depth] = (
                        kept[:, depth]
                        if kept is not None and is_cut
                        else point[depth] + np.array([-0.5, 0.5]) * sides.mean()
                    )
                self.box = box
                self._draw()

        return drag

    def _shape_on(self, grid: Grid) -> Callable[[], Image] | None:
        """Notes the region as it is now; the function makes it an image."""
        if (box := self.box) is not None and box.shape[1] == grid.ndim:
            one_voxel = Grid.aligned((1,) * grid.ndim, (box[1] - box[0])[::-1], box.mean(0))
            return lambda: Image(np.ones(one_voxel.shape, np.uint8), one_voxel.affine)
        if self.shapes is not None and (polygons := polygons_of(self._workspace.viewer, self.shapes, grid.ndim)):
            return partial(enclosed, polygons, grid)
        return None

    def snapshot(self, fixed: Image) -> Callable[[Image | None], Image] | None:
        """For a worker: the region as a mask, within the fixed image's own mask if it has one. None for no region."""
        grid = overlays.aligned_grid(fixed.grid)
        grid = grid[thinning(grid, _VOXELS)]
        if (read := self._shape_on(grid)) is None:
            if self.shapes is not None:
                raise InputError(f"{self.shapes.name} encloses nothing; draw a rectangle, an ellipse or a polygon.")
            return None

        def mask(own: Image | None) -> Image:
            inside = resample(read(), grid, labels=True).array > 0
            if own is not None:
                inside &= resample(own.as_mask(), grid, labels=True).array
            if inside.sum() < _FEWEST_VOXELS_ACROSS**grid.ndim:
                raise InputError("The region holds next to nothing of the fixed image; make it larger, or move it.")
            return Image(inside.view(np.uint8), grid.affine, "region")

        return mask

    def _draw(self, _: object = None) -> None:
        run = self._workspace.shown
        grid = run and overlays.aligned_grid(run.fixed.image.grid)
        if grid and (read := self._shape_on(grid[thinning(grid, _VOXELS)])):
            fine = resolution.for_lines(self._workspace.viewer, grid)
            self._outline.draw_lines("Region", fine, partial(overlays.contours, [(read(), None)], colours=[_COLOUR]))
        else:
            self._outline.remove()
        self.changed.emit()
