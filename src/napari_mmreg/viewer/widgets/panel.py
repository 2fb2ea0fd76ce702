"""What every dock widget is built on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QPushButton, QScrollArea, QVBoxLayout, QWidget

from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.see_through import SeeThrough
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import listen, push_button
from napari_mmreg.viewer.widgets.load.recovery import RecoveryOffer
from napari_mmreg.viewer.widgets.planes.dock import ThreePlanes
from napari_mmreg.viewer.widgets.runner import Runner


def column(*widgets: QWidget) -> QScrollArea:
    """Widgets from the top down, which scroll where the screen is too short for them."""
    content, area = QWidget(), QScrollArea()
    layout = QVBoxLayout(content)
    layout.setContentsMargins(2, 4, 2, 2)
    for widget in widgets:
        layout.addWidget(widget)
    layout.addStretch()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
    return area


class Panel(QWidget):
    """A widget on the viewer's workspace. A subclass makes its controls, then calls `lay_out`."""

    runner: Runner

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace_of(napari_viewer)
        self.viewer = self.workspace.viewer
        self.workspace.part(Orientation)
        self.workspace.part(ThreePlanes)
        self.workspace.part(SeeThrough)
        self.idle_only: list[QWidget] = []
        """Controls that are disabled during a job, because they start one, which would cancel it."""

    def button(self, text: str, tip: str, action: Callable[[], object], *, starts_job: bool = True) -> QPushButton:
        """A button whose errors become the message. One that starts a job is disabled during another."""
        button = push_button(text, tip, lambda: self.attempt(action))
        if starts_job:
            self.idle_only.append(button)
        return button

    def attempt(self, action: Callable[[], object]) -> None:
        with self.runner.guard():
            action()

    def save(
        self,
        title: str,
        name: str,
        kinds: dialogs.Kinds,
        write: Callable[[Path], object],
        then: Callable[[], object] = lambda: None,
        notes: Sequence[str] = (),
    ) -> None:
        """Ask for a path, proposing `name`, and write it on a thread. `notes` are read when that is done."""

        def done(_: object) -> None:
            then()
            self.runner.say("\n".join([f"Saved {path}", *notes]))

        if path := dialogs.ask_save(self, title, name, kinds):
            self.runner.start(f"Saving {path.name}", lambda job: write(path), done)

    def lay_out(self, body: QWidget, *actions: QWidget) -> None:
        """Put `body`, usually a `column`, above the runner, which has `actions` beside its Cancel button."""
        self.runner = Runner(*actions)
        self.runner.busy_changed.connect(self._on_busy)
        listen(self, self.workspace.lost, self._on_lost)
        listen(self, self.workspace.layers_changed, self._forget_loss)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 0, 4, 4)
        layout.addWidget(RecoveryOffer(self.workspace, self.runner))
        layout.addWidget(body, 1)
        layout.addWidget(self.runner)

    def sizeHint(self) -> QSize:
        return QSize(380, 600)

    def _on_lost(self) -> None:
        if not self.runner.busy:
            self.runner.say(self.workspace.last_loss[1], "warning")

    def _forget_loss(self) -> None:
        role, sentence = self.workspace.last_loss
        if self.runner.message.text() == sentence and self.workspace.roles.get(role) is not None:
            self.runner.say("")

    def _on_busy(self, busy: bool) -> None:
        for widget in self.idle_only:
            widget.setEnabled(not busy)
