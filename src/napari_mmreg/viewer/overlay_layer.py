"""A layer of ours whose picture is computed slice by slice, and can be exchanged without adding another layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari import layers

from napari_mmreg.geometry import Grid
from napari_mmreg.viewer.layers import OVERLAY
from napari_mmreg.viewer.lazy import LazyArray, Render, coarsened
from napari_mmreg.viewer.workspace import Workspace
from napari_mmreg.viewer.world import holding_still, placement

_MOST_PIXELS = 2**21
_THUMBNAIL_PIXELS = 2**14


def add_quietly(workspace: Workspace, layer: layers.Layer, index: int | None = None) -> None:
    """Add a layer and leave the selection alone, so that a user who is painting can go on."""
    listed = workspace.viewer.layers
    selected = list(listed.selection)
    with holding_still(workspace.viewer):
        listed.insert(len(listed) if index is None else index, layer)
    if selected:
        listed.selection = selected


class OverlayLayer:
    """`channels` is 3 for RGB, 4 for RGBA and 0 for a map of numbers. `deleted` is called if the user deletes it."""

    _grid: Grid

    def __init__(self, workspace: Workspace, channels: int, deleted: Callable[[], object], **options: Any) -> None:
        self._workspace, self._channels, self._deleted, self._options = workspace, channels, deleted, options
        self.layer: layers.Image | None = None
        workspace.viewer.layers.events.removed.connect(self._on_removed)

    def draw(self, name: str, grid: Grid, render: Render, *, below: layers.Layer | None = None) -> layers.Image:
        """Show what `render` computes on an aligned grid. A new layer goes above the images, and under `below`."""
        self._render = render
        viewer, multiscale = self._workspace.viewer, grid.ndim == 2 and grid.size > _MOST_PIXELS
        if self.layer is not None and (self.layer.ndim, self.layer.multiscale) != (grid.ndim, multiscale):
            self.remove()
        if self.layer is None:
            options = {"contrast_limits": (0, 255), **self._options, **placement(grid, viewer)}
            data, rgb = self._data(grid, multiscale), bool(self._channels)
            self.layer = layers.Image(
                data, name=name, rgb=rgb, multiscale=multiscale, metadata={OVERLAY: True}, **options
            )
            images = [index for index, layer in enumerate(viewer.layers) if isinstance(layer, layers.Image)]
            top = max(images, default=-1) + 1 if below is None else viewer.layers.index(below)
            add_quietly(self._workspace, self.layer, top)
        elif grid.shape != self._grid.shape or not np.array_equal(grid.affine, self._grid.affine):
            visible, self.layer.visible = self.layer.visible, False  # or each of the changes would compute a slice
            place = placement(grid, viewer)
            with holding_still(viewer):
                self.layer.data = self._data(grid, multiscale)
                self.layer.scale, self.layer.translate = place["scale"], place["translate"]
            self.layer.visible = visible
        else:
            self.layer.refresh(extent=False)
        self._grid = grid
        if not self.layer.name.startswith(name):
            self.layer.name = name
        return self.layer

    def remove(self) -> None:
        layer, self.layer = self.layer, None
        if layer is not None:
            with holding_still(self._workspace.viewer):
                self._workspace.viewer.layers.remove(layer)

    def _data(self, grid: Grid, multiscale: bool) -> Any:
        grids = [grid]
        while multiscale and grids[-1].size > _THUMBNAIL_PIXELS:  # napari caches the last level, so it must not show
            grids.append(coarsened(grids[-1], grids[-1].size // 3))
        dtype = np.uint8 if self._channels else np.float32
        levels = [LazyArray(level, lambda block: self._render(block), dtype, self._channels) for level in grids]
        return levels if multiscale else levels[0]

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self._deleted()
