"""The labels of the scans on display, as outlines that follow the alignment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.viewer.layers.images import Input, origin_of
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.layers.world import layer_matrix
from napari_mmreg.viewer.state.workspace import Workspace

_EDITS = ("paint", "labels_update", "data", "affine", "translate", "scale", "rotate")


class Contours:
    """It reads the layers' own arrays, so it copies nothing and shows each stroke."""

    outdated = Signal()
    """Labels that it outlines were painted or moved."""

    def __init__(self, workspace: Workspace, deleted: Callable[[], object]) -> None:
        self._workspace = workspace
        self.overlay = OverlayLayer(workspace, 4, deleted, interpolation2d="linear")
        self.outlined: list[layers.Labels] = []
        self.colours: dict[int, str] = {}
        """Of each scan that has outlines, by its place among those drawn."""

    def labels_of(self, scan: layers.Layer | None) -> list[layers.Labels]:
        """Those of a scan's label layers that can be outlined."""
        if scan is None:
            return []
        owned = self._workspace.study.scan(scan).label_layers
        return [x for x in owned if isinstance(x.data, np.ndarray) and x.ndim in (2, 3)]

    def draw(self, scans: Sequence[tuple[Input, Transform | None]], grid: Grid) -> None:
        """Outline what belongs to each scan, which that transform leads to from the fixed one."""
        sets: list[tuple[overlays.Outlined, tuple[int, int, int]]] = []
        outlined, self.colours = list[layers.Labels](), {}
        for index, ((scan, transform), colour) in enumerate(zip(scans, overlays.OUTLINE_COLOURS, strict=False)):
            for layer in self.labels_of(scan.layer()):
                if layer.ndim == grid.ndim:
                    sets.append(((self._placed(layer, scan), transform), overlays.OUTLINE_COLOURS[colour]))
                    outlined.append(layer)
                    self.colours[index] = colour
        if sets:
            self._follow(outlined)
            labels, colours = zip(*sets, strict=True)
            self.overlay.draw_lines("Contours", grid, partial(overlays.contours, labels, colours=colours))
        else:
            self.remove()

    def remove(self) -> None:
        self.colours = {}
        self._follow([])
        self.overlay.remove()

    def _placed(self, layer: layers.Labels, scan: Input) -> Image:
        """As in `Alignment.beside`, labels that lie where their file put them go with a scan that was moved."""
        matrix = layer_matrix(self._workspace.viewer, layer)
        labels = Image(np.asarray(layer.data), matrix[[*range(layer.ndim)[::-1], layer.ndim]])
        origin = origin_of(layer) if scan.moved else None
        own = origin and origin.source and overlays.aligned_grid(origin.image.grid)
        if scan.moved and own and np.allclose(own.affine, labels.affine, atol=1e-4):
            return Image(labels.array, scan.moved.matrix @ labels.affine)
        return labels

    def _follow(self, outlined: list[layers.Labels]) -> None:
        for name in _EDITS if outlined != self.outlined else ():
            for layer in self.outlined:
                layer.events[name].disconnect(self._on_edit)
            for layer in outlined:
                layer.events[name].connect(self._on_edit)
        self.outlined = outlined

    def _on_edit(self, _: Any) -> None:
        self.outdated.emit()
