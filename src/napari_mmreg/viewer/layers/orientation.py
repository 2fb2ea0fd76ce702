"""Axial, coronal and sagittal planes in radiological convention, with letters at the canvas's sides."""

from typing import Any

from napari import layers
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay

from napari_mmreg import overlays
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import PICTURE_SUFFIXES
from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.layers.world import axis_across, plane_axes
from napari_mmreg.viewer.state.workspace import Workspace

_POSITIONS = {"top": "top_center", "bottom": "bottom_center", "left": "middle_left", "right": "middle_right"}


def write_on_canvas(viewer: ViewerModel, position: str, text: str, **style: Any) -> None:
    """Show a text at one of napari's canvas positions; an empty one hides it."""
    texts, key = viewer.canvas.overlays, f"mmreg_{position}"
    if text and key not in texts:
        texts[key] = TextOverlay(position=position, **style)
    if key in texts:
        texts[key].text, texts[key].visible = text, bool(text)


def _is_anatomical(layer: layers.Layer) -> bool:
    """Only a volume that we placed from its header is known to be in LPS."""
    origin = origin_of(layer) if isinstance(layer, layers.Image) else None
    return bool(
        origin and layer.ndim == 3 and not (origin.source and has_suffix(origin.source.path, *PICTURE_SUFFIXES))
    )


class Orientation:
    """Keeps the head up and the letters true, also when the user changes plane with napari's own buttons."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        viewer = workspace.viewer
        viewer.dims.events.order.connect(self._turn_upright)
        for event in (viewer.dims.events.ndisplay, viewer.scene.camera.events.orientation, workspace.layers_changed):
            event.connect(self._mark)
        self._mark()

    def show(self, plane: str) -> None:
        viewer = self._workspace.viewer
        dims, across = viewer.dims, overlays.PLANES[plane]
        if dims.ndim < 3:
            return
        lead = dims.ndim - 3
        dims.ndisplay = 2
        dims.order = (*range(lead), *(lead + axis for axis in sorted(range(3), key=lambda axis: axis != across)))
        viewer.scene.camera.orientation2d = ("down" if plane == "axial" else "up", "right")
        viewer.fit_to_view()

    def _shown_axes(self) -> list[int] | None:
        viewer = self._workspace.viewer
        is_slice = axis_across(viewer) is not None and any(map(_is_anatomical, viewer.layers))
        return plane_axes(viewer, 3) if is_slice else None

    def _turn_upright(self, _: Any = None) -> None:
        if axes := self._shown_axes():
            self._workspace.viewer.scene.camera.orientation2d = ("up" if axes[0] == 0 else "down", "right")
        self._mark()

    def _mark(self, _: Any = None) -> None:
        viewer, letters = self._workspace.viewer, {}
        if axes := self._shown_axes():
            vertical, horizontal = viewer.scene.camera.orientation2d
            letters = overlays.marks(*axes, rows_up=vertical == "up", columns_left=horizontal == "left")
        for side, position in _POSITIONS.items():
            write_on_canvas(viewer, position, letters.get(side, ""), font_size=13)
