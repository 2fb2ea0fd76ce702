"""The dock that holds the two further planes. It comes with the first volume, and goes with the last."""

from typing import Any

import numpy as np
import PIL.Image
from qtpy.compat import isalive
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.world import axis_across
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.controls import listen
from napari_mmreg.viewer.widgets.planes.glass import Glass
from napari_mmreg.viewer.widgets.planes.pane import Pane

_SHARE_OF_HEIGHT = 0.36
_LOOKS = {"set_data", "visible", "opacity", "blending", "colormap", "contrast_limits", "gamma", "interpolation2d"}
_LOOKS |= {"data", "paint", "labels_update", "contour", "affine", "scale", "translate", "rotate", "face_color"}
_LOOKS |= {"inserted", "removed", "reordered", "selected_label", "brush_size"}
"""The events of a layer, or of their list, after which a plane may look different."""


class Panes(QWidget):
    """The planes that napari's canvas does not show: two or, in 3D mode, all three."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self.panes = workspace, [Pane(workspace) for _ in range(3)]
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for across, pane in enumerate(self.panes):
            pane.across = across
            layout.addWidget(pane)
        viewer = workspace.viewer
        for signal in (viewer.dims.events.order, viewer.dims.events.ndisplay, viewer.dims.events.ndim):
            listen(self, signal, self._arrange)
        for signal in (workspace.part(Crosshair).changed, viewer.scene.camera.events.zoom, viewer.canvas.grid.events):
            listen(self, signal, self._redraw)
        viewer.layers.events.connect(self._on_layers)
        self._arrange()

    def sizeHint(self) -> QSize:
        return QSize(400, 260)

    def showEvent(self, event: QShowEvent | None) -> None:
        self._arrange()

    def _arrange(self) -> None:
        for pane in self.panes:
            pane.setHidden(pane.across == axis_across(self._workspace.viewer))

    def _on_layers(self, event: Any) -> None:
        if event.type in _LOOKS and isalive(self):
            self._redraw()

    def _redraw(self) -> None:
        self.update()


def three_planes_picture(workspace: Workspace) -> np.ndarray:
    """The canvas as it is now, above the further planes if they are shown, as RGB."""
    planes = workspace.part(ThreePlanes)
    if planes.glass is None:
        return workspace.viewer.screenshot(canvas_only=True, flash=False)[..., :3]  # type: ignore[attr-defined]
    parts = [planes.glass.parentWidget(), planes.panes if planes.has_dock() and planes.is_shown else None]
    grabbed = [part.grab().toImage() for part in parts if part is not None]
    scaled = (image.scaledToWidth(grabbed[0].width(), Qt.TransformationMode.SmoothTransformation) for image in grabbed)
    return np.vstack([np.asarray(PIL.Image.fromqimage(image).convert("RGB")) for image in scaled])


class ThreePlanes:
    """Gives a viewer's window the dock and the crosshair. A viewer without a window gets neither."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._crosshair = workspace, workspace.part(Crosshair)
        self.panes: Panes | None = None
        self.glass: Glass | None = None
        self._dock: Any = None
        self.is_shown = False
        if hasattr(workspace.viewer, "window"):
            workspace.layers_changed.connect(self._follow)
            self._crosshair.changed.connect(self._follow)
            self._follow()

    def _follow(self) -> None:
        if self.is_shown == self._crosshair.is_shown:
            return
        self.is_shown = self._crosshair.is_shown
        if self.is_shown and not self.has_dock():
            self._add_dock()
        if self.has_dock():
            self._dock.setVisible(self.is_shown)

    def has_dock(self) -> bool:
        return self.panes is not None and isalive(self.panes) and self.panes.parent() is not None

    def _add_dock(self) -> None:
        viewer, self.panes = self._workspace.viewer, Panes(self._workspace)
        self._dock = viewer.window.add_dock_widget(self.panes, name="Planes", area="bottom", add_vertical_stretch=False)  # type: ignore[attr-defined]
        self._dock.visibilityChanged.connect(self._on_visibility)
        window = self._dock.parent()
        # Between the other docks, which need the window's full height on a small screen.
        window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
        window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        window.resizeDocks([self._dock], [int(_SHARE_OF_HEIGHT * window.height())], Qt.Orientation.Vertical)
        if self.glass is None and (canvas := window.centralWidget().findChild(QOpenGLWidget)):
            self.glass = glass = Glass(self._workspace, canvas)
            listen(glass, self._crosshair.changed, glass.redraw)

    def _on_visibility(self, _: bool) -> None:
        """The user closed or hid the dock with napari's buttons, or brought it back from the Window menu."""
        wanted = self.has_dock() and not self._dock.isHidden()
        if wanted != self.is_shown:
            self._crosshair.three_planes = wanted
