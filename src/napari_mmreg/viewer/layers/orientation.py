"""Axial, coronal and sagittal planes in radiological convention, with letters at the canvas's sides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari import layers
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay

from napari_mmreg import overlays
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.source import PICTURE_SUFFIXES
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.layers.world import axis_across, from_lps, go_to, plane_axes, to_lps
from napari_mmreg.viewer.state.workspace import Workspace

_FILLED = 0.95  # of the canvas, as by napari's Home button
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


def _true_depth(rows: int, columns: int, rows_up: bool, columns_right: bool) -> str:
    """The way that the third axis must run, or 3D mode would show the patient mirrored."""
    is_towards = np.cross(np.eye(3)[2 - columns], np.eye(3)[2 - rows]).sum() > 0
    return "towards" if is_towards ^ rows_up ^ columns_right else "away"


class Orientation:
    """Keeps the head up and the letters true, also when the user changes plane with napari's own buttons."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.crosshair = workspace, workspace.part(Crosshair)
        viewer = workspace.viewer
        viewer.dims.events.order.connect(self._turn_upright)
        viewer.dims.events.ndisplay.connect(self._turn_upright)
        for event in (viewer.scene.camera.events.orientation, workspace.layers_changed):
            event.connect(self._mark)
        self._mark()

    @property
    def is_anatomical(self) -> bool:
        return any(map(_is_anatomical, self._workspace.viewer.layers))

    def plane_name(self, across: int) -> str:
        return list(overlays.PLANES)[across].capitalize() if self.is_anatomical else f"Across {'zyx'[across]}"

    def position_text(self, point: np.ndarray, axes: Sequence[int] = (0, 1, 2)) -> str:
        """An LPS point along some of (z, y, x), such as "R 12.0, A 30.5, S 4.0 mm"."""
        if self.is_anatomical:
            return f"{overlays.in_letters(point, axes)} mm"
        return ", ".join(f"{'zyx'[axis]} {point[2 - axis]:.1f}" for axis in axes)

    def screen_axes(self, across: int) -> np.ndarray:
        """The LPS vectors that point right and down in the plane across one of (z, y, x), wherever it is shown."""
        viewer = self._workspace.viewer
        rows, columns = (axis for axis in range(3) if axis != across)
        is_up, is_left = rows == 0 and self.is_anatomical, False
        if viewer.dims.ndisplay == 2 and len(shown := plane_axes(viewer, 3)) == 2 and across not in shown:
            (rows, columns), (vertical, horizontal) = shown, viewer.scene.camera.orientation2d
            is_up, is_left = vertical == "up", horizontal == "left"
        return np.eye(3)[[2 - columns, 2 - rows]] * np.where([[is_left], [is_up]], -1, 1)

    def compass(self) -> dict[str, np.ndarray]:
        """In 3D mode, how far right and down on screen each anatomical direction points, from −1 to 1."""
        viewer = self._workspace.viewer
        camera, axes = viewer.scene.camera, [axis - viewer.dims.ndim + 3 for axis in viewer.dims.displayed]
        if sorted(axes) != [0, 1, 2] or not self.is_anatomical:
            return {}
        ahead, up = (np.array(way)[np.argsort(axes)][::-1] for way in (camera.view_direction, camera.up_direction))
        depth, vertical, horizontal = camera.orientation
        is_true = depth == _true_depth(axes[1], axes[2], vertical == "up", horizontal == "right")
        on_screen = np.array([np.cross(ahead, up) * (1 if is_true else -1), -up]).T
        return dict(zip("LPS", on_screen, strict=True)) | dict(zip("RAI", -on_screen, strict=True))

    def bounds(self) -> np.ndarray:
        """The lowest and the highest LPS corner of what to look at: the fixed volume, or else all layers."""
        viewer, fixed = self._workspace.viewer, self._workspace.roles["fixed"]
        is_volume = fixed is not None and fixed.ndim >= 3 and self._workspace.shown is not None
        extent = fixed.extent if fixed is not None and is_volume else viewer.layers.extent
        return to_lps(viewer, extent.world + np.array([[-0.5], [0.5]]) * extent.step, 3)

    def _fitting_zoom(self) -> float:
        viewer = self._workspace.viewer
        extent = np.ptp(from_lps(viewer, self.bounds()), axis=0)[plane_axes(viewer, 3)]
        return _FILLED * float((np.array(viewer.canvas.viewbox_size(viewer.layers)) / extent).min())

    def magnification(self) -> float:
        """1 where the slice on napari's canvas just fits it."""
        viewer = self._workspace.viewer
        return 1.0 if axis_across(viewer) is None else viewer.scene.camera.zoom / self._fitting_zoom()

    def magnify(self, times: float) -> None:
        """Zoom the slice about the crosshair or, at 1 or less, fit it to the canvas."""
        viewer = self._workspace.viewer
        if axis_across(viewer) is None:
            return
        (low, high), axes = from_lps(viewer, self.bounds()), plane_axes(viewer, 3)
        margin = (high - low) / 2 / max(times, 1)
        viewer.scene.camera.zoom = max(times, 1) * self._fitting_zoom()
        viewer.scene.camera.center = tuple(np.clip(viewer.dims.point[-3:], low + margin, high - margin)[axes])

    def point_at(self, point: np.ndarray) -> None:
        """Put the crosshair on an LPS point, and bring that into view. With no crosshair, it goes to the middle."""
        if self.crosshair.is_shown and len(point) == 3:
            self.crosshair.point = point
            self.magnify(self.magnification())
        else:
            go_to(self._workspace.viewer, point)

    def show(self, plane: str) -> None:
        """Put a plane on napari's canvas. The place and the magnification stay."""
        dims, across = self._workspace.viewer.dims, overlays.PLANES[plane]
        if dims.ndim < 3:
            return
        lead, times, point = dims.ndim - 3, self.magnification(), dims.point
        dims.ndisplay = 2
        dims.order = (*range(lead), *(lead + axis for axis in sorted(range(3), key=lambda axis: axis != across)))
        dims.point = point
        self._turn_upright()
        self.magnify(times)

    def _shown_axes(self) -> list[int] | None:
        viewer = self._workspace.viewer
        return plane_axes(viewer, 3) if axis_across(viewer) is not None and self.is_anatomical else None

    def _turn_upright(self, _: Any = None) -> None:
        viewer = self._workspace.viewer
        if self.is_anatomical and len(axes := plane_axes(viewer, 3)) == 2:
            is_up = axes[0] == 0
            viewer.scene.camera.orientation = (
                _true_depth(axes[0], axes[1], is_up, True),
                "up" if is_up else "down",
                "right",
            )
        self._mark()

    def _mark(self, _: Any = None) -> None:
        viewer, letters = self._workspace.viewer, {}
        if self.is_anatomical and viewer.dims.ndim >= 3:  # the sliders, by the way that they lead
            viewer.dims.axis_labels = (*viewer.dims.axis_labels[:-3], *"SPL")
        if axes := self._shown_axes():
            vertical, horizontal = viewer.scene.camera.orientation2d
            letters = overlays.marks(*axes, rows_up=vertical == "up", columns_left=horizontal == "left")
        for side, position in _POSITIONS.items():
            write_on_canvas(viewer, position, letters.get(side, ""), font_size=11)
