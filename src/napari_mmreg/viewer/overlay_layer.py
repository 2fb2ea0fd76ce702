"""A layer of ours whose picture is computed slice by slice, and can be exchanged without adding another layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari import layers

from napari_mmreg.geometry import Grid
from napari_mmreg.viewer.layers import OVERLAY
from napari_mmreg.viewer.lazy import VOXELS_IN_3D, LazyArray, Render, coarsened
from napari_mmreg.viewer.workspace import Workspace
from napari_mmreg.viewer.world import placement

_MOST_PIXELS = 2**21
_THUMBNAIL_PIXELS = 2**14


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


def add_quietly(workspace: Workspace, layer: layers.Layer, index: int | None = None) -> None:
    """Add a layer and leave the selection alone, so that a user who is painting can go on."""
    listed = workspace.viewer.layers
    selected = list(listed.selection)
    workspace.part(_SteadySliders)
    listed.insert(len(listed) if index is None else index, layer)
    if selected:
        listed.selection = selected


class OverlayLayer:
    """`channels` is 3 for RGB, 4 for RGBA and 0 for a map of numbers. `deleted` is called if the user deletes it."""

    _asked: tuple[str, Grid, Render]
    _grid: Grid | None = None

    def __init__(self, workspace: Workspace, channels: int, deleted: Callable[[], object], **options: Any) -> None:
        self._workspace, self._channels, self._deleted, self._options = workspace, channels, deleted, options
        self._dtype = np.uint8 if channels else np.float32
        self.layer: layers.Image | None = None
        workspace.viewer.layers.events.removed.connect(self._on_removed)
        workspace.viewer.dims.events.ndisplay.connect(self._redraw)

    def draw(self, name: str, grid: Grid, render: Render, *, below: layers.Layer | None = None) -> layers.Image:
        """Show what `render` computes on an aligned grid, or on a coarser one in 3D mode.

        A new layer goes above the images, and under `below`.
        """
        self._asked, viewer = (name, grid, render), self._workspace.viewer
        if viewer.dims.ndisplay == grid.ndim == 3:
            grid = coarsened(grid, VOXELS_IN_3D)
        multiscale = grid.ndim == 2 and grid.size > _MOST_PIXELS
        if self.layer is not None and (self.layer.ndim, self.layer.multiscale) != (grid.ndim, multiscale):
            self.remove()
        if self.layer is None:
            self._grid, options = grid, {"contrast_limits": (0, 255), **self._options, **placement(grid, viewer)}
            data, rgb = self._data(grid, multiscale), bool(self._channels)
            self.layer = layers.Image(
                data, name=name, rgb=rgb, multiscale=multiscale, metadata={OVERLAY: True}, **options
            )
            images = [index for index, layer in enumerate(viewer.layers) if isinstance(layer, layers.Image)]
            top = max(images, default=-1) + 1 if below is None else viewer.layers.index(below)
            add_quietly(self._workspace, self.layer, top)
            return self.layer
        if self._grid is None or grid.shape != self._grid.shape or not np.array_equal(grid.affine, self._grid.affine):
            self._grid, place = None, placement(grid, viewer)
            self.layer.data = self._data(grid, multiscale)
            self.layer.scale, self.layer.translate = place["scale"], place["translate"]
            self._grid = grid
        self.layer.refresh(extent=False)
        if not self.layer.name.startswith(name):
            self.layer.name = name
        return self.layer

    def remove(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None:
            self._workspace.viewer.layers.remove(layer)

    def _data(self, grid: Grid, multiscale: bool) -> Any:
        grids = [grid]
        while multiscale and grids[-1].size > _THUMBNAIL_PIXELS:  # napari caches the last level, so it must not show
            grids.append(coarsened(grids[-1], grids[-1].size // 3))
        levels = [LazyArray(level, self._render, self._dtype, self._channels) for level in grids]
        return levels if multiscale else levels[0]

    def _render(self, block: Grid) -> np.ndarray:
        """A blank for what is about to be replaced: napari slices before it tells plugins of a switch to 3D."""
        too_large = self._workspace.viewer.dims.ndisplay == block.ndim == 3 and block.size > VOXELS_IN_3D
        if self._grid is None or too_large:
            return np.zeros(tuple(np.minimum(block.shape, 2)) + (self._channels,) * bool(self._channels), self._dtype)
        return self._asked[2](block)

    def _redraw(self, _: Any) -> None:
        if self.layer is not None:
            self.draw(*self._asked)

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self._deleted()
