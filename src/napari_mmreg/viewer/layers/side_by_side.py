"""Two layers next to each other."""

from collections.abc import Sequence
from typing import Any

from napari import layers
from napari.components import ViewerModel


class SideBySide:
    """It is napari's grid mode, which gives every visible layer a cell: the others hide meanwhile."""

    def __init__(self) -> None:
        self._before: tuple[dict[str, Any], dict[layers.Layer, bool]] | None = None

    @property
    def is_on(self) -> bool:
        return self._before is not None

    def show(self, viewer: ViewerModel, both: Sequence[layers.Layer | None]) -> None:
        if self._before is None:
            self._before = viewer.canvas.grid.model_dump(), {layer: layer.visible for layer in viewer.layers}
            for layer in viewer.layers:
                layer.visible = layer in both
            viewer.canvas.grid.update({"shape": (1, 2), "stride": 1, "spacing": 6, "enabled": True})
            viewer.fit_to_view()

    def end(self, viewer: ViewerModel) -> None:
        if self._before is not None:
            (grid, visible), self._before = self._before, None
            viewer.canvas.grid.update(grid)
            for layer, was_visible in visible.items():
                layer.visible = was_visible
            viewer.fit_to_view()
