"""Layers that show a result: a picture that is computed slice by slice, and marks."""

import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from napari import layers
from napari.components import ViewerModel
from napari.utils.colormaps import Colormap

from napari_mmreg.geometry import Grid
from napari_mmreg.overlays import Legend, same_grid
from napari_mmreg.viewer.layers.images import OVERLAY
from napari_mmreg.viewer.layers.lazy import VOXELS_IN_3D, LazyArray, Render, coarsened
from napari_mmreg.viewer.layers.world import placement
from napari_mmreg.viewer.state.workspace import Workspace

_MOST_PIXELS = 2**20
_THUMBNAIL_PIXELS = 2**14
_MARKS_ACROSS = 42
_SLICES_KEPT = 5  # moving the crosshair within one plane asks for that plane again
Kind = TypeVar("Kind", bound=layers.Layer)


class _SteadySliders:
    """When a layer with a finer step comes or goes, napari's sliders can jump to their end. This puts them back."""

    def __init__(self, workspace: Workspace) -> None:
        self._dims = workspace.viewer.dims
        self._dims.events.point.connect(self._note)  # a jump is announced only after the range that caused it
        self._dims.events.range.connect(self._restore)
        self._note()

    def _note(self, _: Any = None) -> None:
        self._point = self._dims.point

    def _restore(self, _: Any) -> None:
        if len(self._point) == self._dims.ndim:
            self._dims.point = self._point


def _own_options(grid: Grid, viewer: ViewerModel) -> dict[str, Any]:
    """Without depth, or in 3D mode the scans beneath would show through in blotches."""
    return {"blending": "translucent_no_depth", "metadata": {OVERLAY: True}, **placement(grid, viewer)}


class _OwnLayer(Generic[Kind]):
    """It comes and goes as needed. `deleted` is called if the user deletes it."""

    def __init__(self, workspace: Workspace, deleted: Callable[[], object]) -> None:
        self._workspace, self._deleted = workspace, deleted
        self.layer: Kind | None = None
        self._grid: Grid | None = None
        workspace.viewer.layers.events.removed.connect(self._on_removed)

    def _is_on(self, grid: Grid) -> bool:
        return self._grid is not None and same_grid(self._grid, grid)

    def _insert(self, layer: Kind, index: int) -> Kind:
        """The selection stays, so that a user who is painting can go on."""
        self.layer, listed = layer, self._workspace.viewer.layers
        selected = list(listed.selection)
        self._workspace.part(_SteadySliders)
        listed.insert(index, layer)
        if selected:
            listed.selection = selected
        return layer

    def remove(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None and layer in self._workspace.viewer.layers:
            self._workspace.viewer.layers.remove(layer)

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.remove()
            self._deleted()


class MarksLayer(_OwnLayer[layers.Points]):
    """Points at the indices of an aligned grid. With the image's own steps, a mark shows in the slice it lies in."""

    def on(self, grid: Grid, prepare: Callable[[layers.Points], object], **options: Any) -> layers.Points:
        """The layer or, unless there is one on this grid, a new one that `prepare` has seen."""
        if self.layer is not None and self._is_on(grid):
            return self.layer
        self.remove()
        viewer, self._grid = self._workspace.viewer, grid
        options |= _own_options(grid, viewer)
        layer = self._insert(layers.Points(ndim=grid.ndim, **options), len(viewer.layers))
        prepare(layer)
        return layer


def mark_size(grid: Grid) -> float:
    return float((grid.spacing_mm * grid.shape).max() / grid.spacing_mm[-1] / _MARKS_ACROSS)


class OverlayLayer(_OwnLayer[layers.Image]):
    """Its picture can be exchanged without adding a layer. `channels` is 3 for RGB, 4 for RGBA and 0 for numbers."""

    def __init__(self, workspace: Workspace, channels: int, deleted: Callable[[], object], **options: Any) -> None:
        super().__init__(workspace, deleted)
        self._channels, self._dtype, self._options = channels, np.uint8 if channels else np.float32, options
        self._colours: tuple[Colormap, tuple[float, float]] | None = None
        self._asked: tuple[str, Grid, Render] | None = None
        self._recent: dict[tuple[Any, ...], np.ndarray] = {}
        workspace.viewer.dims.events.ndisplay.connect(self._redraw)

    def colour_with(self, colormap: Colormap, limits: tuple[float, float]) -> None:
        """Give a map of numbers its colours, and a colour bar, from the next `draw` on."""
        self._colours = colormap, limits

    def colour_by(self, legend: Legend) -> None:
        name = f"mmreg {zlib.crc32(legend.title.encode()):x}"  # the title itself would widen napari's layer controls
        if self._colours is None or (self._colours[0].name, self._colours[1]) != (name, legend.limits):
            self.colour_with(Colormap(legend.rgba(np.linspace(*legend.limits, 256)) / 255, name=name), legend.limits)

    def draw(self, name: str, grid: Grid, render: Render, *, below: layers.Layer | None = None) -> None:
        """Show what `render` computes on an aligned grid, or on a coarser one in 3D mode.

        A new layer goes above the images, and under `below`. The last few slices are kept until the next call.
        """
        asked, viewer = (name, grid, render), self._workspace.viewer
        if viewer.dims.ndisplay == grid.ndim == 3:
            grid = coarsened(grid, VOXELS_IN_3D)
        multiscale = grid.ndim == 2 and grid.size > _MOST_PIXELS
        if self.layer is not None and (self.layer.ndim, self.layer.multiscale) != (grid.ndim, multiscale):
            self.remove()
        self._asked, self._recent = asked, {}
        if self.layer is None:
            self._grid, options = grid, {"contrast_limits": (0, 255), **self._options, **_own_options(grid, viewer)}
            data, rgb = self._data(grid, multiscale), bool(self._channels)
            layer = layers.Image(data, name=name, rgb=rgb, multiscale=multiscale, **options)
            self._colour(layer)  # while no view of it has to follow
            images = [index for index, other in enumerate(viewer.layers) if isinstance(other, layers.Image)]
            top = max(images, default=-1) + 1 if below is None else viewer.layers.index(below)
            self._insert(layer, top)
            return
        if not self._is_on(grid):
            self._grid, place = None, placement(grid, viewer)
            self.layer.data = self._data(grid, multiscale)
            self.layer.scale, self.layer.translate = place["scale"], place["translate"]
            self._grid = grid
        is_other = not self.layer.name.startswith(name)
        self.layer.refresh(extent=False, thumbnail=is_other)  # a new thumbnail repaints the whole list of layers
        if is_other:
            self.layer.name = name
        self._colour(self.layer)

    def remove(self) -> None:
        super().remove()
        self._asked, self._recent = None, {}  # what it drew may hold whole scans

    def draw_lines(self, name: str, grid: Grid, render: Render) -> None:
        """`draw` for lines, which belong to a slice: 3D mode has none, but the further planes still do."""

        def in_slices(block: Grid) -> np.ndarray:
            is_volume = block.ndim == 3 and min(block.shape) > 1
            return np.zeros((*block.shape, 4), np.uint8) if is_volume else render(block)

        self.draw(name, grid, in_slices)

    def _colour(self, layer: layers.Image) -> None:
        if self._colours is not None:
            colormap, limits = self._colours
            if (layer.colormap.name, tuple(layer.contrast_limits)) != (colormap.name, limits):
                layer.colormap, layer.contrast_limits, layer.contrast_limits_range = colormap, limits, limits
            layer.colorbar.visible = True

    def _data(self, grid: Grid, multiscale: bool) -> Any:
        grids = [grid]
        while multiscale and grids[-1].size > _THUMBNAIL_PIXELS:  # napari caches the last level, so it must not show
            grids.append(coarsened(grids[-1], grids[-1].size // 3))
        levels = [LazyArray(level, self._render, self._dtype, self._channels) for level in grids]
        return levels if multiscale else levels[0]

    def _render(self, block: Grid) -> np.ndarray:
        """A blank for what is about to be replaced: napari slices before it tells plugins of a switch to 3D."""
        too_large = self._workspace.viewer.dims.ndisplay == block.ndim == 3 and block.size > VOXELS_IN_3D
        if self._grid is None or self._asked is None or too_large:
            return np.zeros(tuple(np.minimum(block.shape, 2)) + (self._channels,) * bool(self._channels), self._dtype)
        key = block.shape, block.affine.round(6).tobytes()
        self._recent[key] = self._recent.pop(key) if key in self._recent else self._asked[2](block)
        if len(self._recent) > _SLICES_KEPT:
            del self._recent[next(iter(self._recent))]
        return self._recent[key]

    def _redraw(self, _: Any) -> None:
        if self._asked is not None:
            self.draw(*self._asked)
