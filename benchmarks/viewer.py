"""How responsive the viewer is: a live run, each overlay's slice, drags in three planes, and stalls.

    python benchmarks/viewer.py [FIXED MOVING [FIXED_LABELS MOVING_LABELS]]

Without files it uses the phantom at 256×256×180. It needs a display (`xvfb-run -a` will do) and a quiet machine.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.components import LayerList
from qtpy.QtCore import QEvent, QEventLoop, QObject, QPoint, Qt, QTimer
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QWidget
from timing import cpu_time, show, timed, watched_memory

from napari_mmreg import io, overlays, resample
from napari_mmreg.viewer import kernels, launch
from napari_mmreg.viewer.layers.cost_maps import CostMap
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.state.classes import BACKGROUND_ID
from napari_mmreg.viewer.state.view import Compare, Lines, Map
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.planes.dock import ThreePlanes
from napari_mmreg.viewer.widgets.planes.pane import Pane
from napari_mmreg.workflows.phantom import phantom
from napari_mmreg.workflows.training.methods import method_named

SHAPE = (180, 256, 256)
_MOVES = 40


def spin(until: Callable[[], bool] = lambda: False, seconds: float = 600) -> None:
    loop, check, deadline = QEventLoop(), QTimer(), time.perf_counter() + seconds
    check.timeout.connect(lambda: loop.quit() if until() or time.perf_counter() > deadline else None)
    check.start(2)
    loop.exec()


class Stalls(QObject):
    """The processor time of the window's thread between the ticks of a timer.

    Each gap is kept without and with napari's share, which is painting the window, and adding and removing
    layers. Painting the two lower planes is ours.
    """

    def __init__(self, window: QObject) -> None:
        super().__init__()
        self.gaps: list[tuple[float, float]] = []
        self._excused, self._painting, self._last = 0.0, 0.0, time.thread_time()
        self._timer = QTimer()
        self._timer.timeout.connect(self._tick)
        self._timer.start(2)
        window.installEventFilter(self)
        insert = LayerList.insert
        LayerList.insert = lambda *arguments: self._excuse(partial(insert, *arguments))
        remove = LayerList.remove
        LayerList.remove = lambda *arguments: self._excuse(partial(remove, *arguments))
        paint = Pane.paintEvent
        Pane.paintEvent = lambda *arguments: self._own(partial(paint, *arguments))

    def _own(self, action: Callable[[], object]) -> None:
        start = time.thread_time()
        action()
        self._painting += time.thread_time() - start

    def _excuse(self, action: Callable[[], object]) -> None:
        before, start = self._excused + self._painting, time.thread_time()
        action()
        self._excused = before + time.thread_time() - start - self._painting

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if painting := event.type() == QEvent.Type.UpdateRequest:
            self._excuse(partial(window.event, event))
        return painting

    def _tick(self) -> None:
        gap = time.thread_time() - self._last
        self.gaps.append((gap - self._excused, gap))
        self._excused, self._last = 0.0, self._last + gap

    def during(self, action: Callable[[], object]) -> np.ndarray:
        """The gaps in ms, as rows of (ours, whole)."""
        spin(seconds=0.2)
        self.gaps.clear()
        action()
        spin(seconds=0.01)
        return 1000 * np.array(self.gaps)

    def longest(self, action: Callable[[], object]) -> str:
        return "longest stall {:.0f} ms, or {:.0f} ms with napari's share".format(*self.during(action).max(0))


class Painted(QObject):
    """Notes each painting of a window."""

    def __init__(self, window: QObject, times: list[None]) -> None:
        super().__init__()
        self._times = times
        window.installEventFilter(self)

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.UpdateRequest:
            self._times.append(None)
        return False


def job_of(widget: Any, start: Callable[[], object]) -> str:
    """Wait for the job that `start` gives a widget, and return its message."""
    start()
    spin(lambda: not widget.runner.busy)
    return widget.runner.message.text()


def time_step(name: str, stalls: Stalls, action: Callable[[], object]) -> None:
    """Once, because a second time would find the work done."""
    seconds, start = list[float](), cpu_time()
    with watched_memory() as memory:
        note = stalls.longest(lambda: seconds.append(timed(action)))
    show(name, seconds, memory, note, cpu_time() - start)


def live_run(register: Any, stalls: Stalls, title: str) -> None:
    updates: list[float] = []

    def note() -> None:
        updates.append(time.perf_counter())

    register.display.drawn.connect(note)
    time_step(title, stalls, partial(job_of, register, register.register_button.click))
    register.display.drawn.disconnect(note)
    print(f"    {(len(updates) - 1) / (updates[-1] - updates[0]):.1f} overlay updates a second (target 5)")


def cancel_delay(register: Any, after_s: float) -> float:
    register.register_button.click()
    spin(seconds=after_s)
    return timed(lambda: (register.runner.cancel_button.click(), spin(lambda: not register.runner.busy)))


def slice_time(overlay: OverlayLayer, data: Any, key: Any) -> float:
    overlay._recent.clear()  # or the slice would be found done
    return timed(partial(data.__getitem__, key))


def slice_times(viewer: napari.Viewer, review: Any) -> None:
    """Of the arrays that napari asks for, which have several pixels to a voxel where that draws sharper lines."""
    display, times = review.view.display, dict[str, list[float]]()
    for plane, axis in list(overlays.PLANES.items())[: 3 if viewer.dims.ndim == 3 else 1]:
        review.workspace.part(Orientation).show(plane)
        for field, kinds in (("compare", Compare), ("lines", Lines), ("map", Map)):
            for kind in sorted(kinds, key=lambda kind: kind.name == "OFF"):
                setattr(display.view, field, kind)
                spin(lambda: not review.view.runner.busy)
                if (layer := getattr(display, field).layer) is not None:
                    data = layer.data[-1] if layer.multiscale else layer.data
                    key = (slice(None),) * axis + (data.shape[axis] // 2 if layer.ndim == 3 else slice(None),)
                    seconds = statistics.median(slice_time(getattr(display, field), data, key) for _ in range(7))
                    times.setdefault(kind.value, []).append(1000 * seconds)
            display.view.compare = Compare.OFF
    print("  One slice in ms, axial / coronal / sagittal (target 30):")
    for name, values in times.items():
        print(f"    {name:24}", " / ".join(f"{value:4.1f}" for value in values))


def time_drag(title: str, target: int, widget: QWidget, start: QPoint, stalls: Stalls) -> None:
    """Mouse events on a plane, each as soon as the last one's result is painted."""
    painted, seconds = list[None](), list[float]()
    watcher = Painted(widget.window(), painted)

    def move(step: int) -> None:
        painted.clear()
        QTest.mouseMove(widget, start + QPoint(2 * step, step))
        spin(lambda: bool(painted), seconds=2)

    def drag() -> None:
        seconds.extend(timed(partial(move, step)) for step in range(1, _MOVES + 1))

    QTest.mousePress(widget, Qt.MouseButton.LeftButton, pos=start)
    ours, whole = stalls.during(drag).sum(0) / _MOVES
    QTest.mouseRelease(widget, Qt.MouseButton.LeftButton, pos=start + QPoint(2 * _MOVES, _MOVES))
    widget.window().removeEventFilter(watcher)
    print(f"  {title}: {_MOVES / sum(seconds):.1f} updates a second as painted here, and {1000 / ours:.1f} without")
    print(
        f"    napari's painting (target {target}): {ours:.0f} ms of the window's thread, and {whole - ours:.0f} ms more"
    )


def drag_in_three_planes(viewer: napari.Viewer, review: Any, stalls: Stalls) -> None:
    """Diagonally, so that each move changes the slices of both other planes."""
    workspace, view = review.workspace, review.view.display.view
    workspace.part(Orientation).show("axial")
    view.show_only(Compare.FUSION)
    planes, hand = workspace.part(ThreePlanes), review.hand
    canvas, coronal = planes.glass.parent(), planes.panes.panes[1]
    centre = planes.glass.viewports()[0].to_screen(workspace.part(Crosshair).point).toPoint()
    time_drag("The crosshair on the canvas", 15, canvas, centre, stalls)
    start = coronal.rect().center() - QPoint(_MOVES, _MOVES // 2)
    time_drag("The crosshair in a lower plane", 15, coronal, start, stalls)
    view.map, view.lines = Map.JACOBIAN, Lines.ARROWS
    time_drag("The same with arrows and the Jacobian", 15, coronal, start, stalls)
    view.show_only(Compare.FUSION)
    review.tabs.setCurrentWidget(hand)
    hand.move_button.click()
    time_drag("The moving image, by hand", 10, coronal, start, stalls)
    hand.back_button.click()


def drag_distance_map(viewer: napari.Viewer, review: Any, stalls: Stalls) -> None:
    tab, canvas = review.maps, review.window().findChild(QOpenGLWidget)
    review.tabs.setCurrentWidget(tab)
    review.workspace.part(Orientation).show("axial")
    time_step(
        "Prepare the distance map", stalls, partial(job_of, tab, lambda: tab.kind.setCurrentText(CostMap.DISTANCE))
    )
    time_drag("The distance map's point", 20, canvas, canvas.rect().center(), stalls)
    time_step("Remove its two layers", stalls, partial(tab.kind.setCurrentText, CostMap.OFF))


def time_review(review: Any, stalls: Stalls) -> None:
    """The error bound, the verdict, the figures, and each way to save."""

    def click(name: str, widget: Any, button: Any) -> None:
        time_step(name, stalls, partial(job_of, widget, button.click))

    click("Go to the least certain place", review.view, review.view.least_certain_button)
    click("Check", review, review.check_button)
    review.tabs.setCurrentWidget(review.figures)
    click("Measure", review.figures, review.figures.measure_button)
    review.tabs.setCurrentWidget(export := review.export)
    with tempfile.TemporaryDirectory() as folder:
        dialogs.ask_save_folder = lambda parent, title, name: Path(folder, name)
        dialogs.ask_save = lambda parent, title, stem, kinds: Path(folder, f"saved{next(iter(kinds.values()))[0]}")
        click("Save the run", export, export.run_button)
        click("Save the report", export, export.report_button)
        click("Save the warped image", export, export.save_button)
        if review.workspace.shown.fixed.image.frame:
            click("Save as DICOM", export, export.dicom_button)
    review.tabs.setCurrentWidget(review.view)


def time_painting(viewer: napari.Viewer, labelled: Path, stalls: Stalls) -> None:
    train = launch.open_widget(viewer, "Train")
    train.add_examples(method_named("segmentation").read(labelled))
    time_step("Train, by segmentation", stalls, partial(job_of, train, train.train_button.click))
    segment = launch.open_widget(viewer, "Segment")
    time_step("New labels", stalls, partial(job_of, segment, segment.new_button.click))
    strokes = segment.labels_layer()

    def paint(label: int, share: float) -> None:
        strokes.paint(np.multiply(strokes.data.shape, share), label)
        spin(lambda: not segment.predicting)

    paint(BACKGROUND_ID, 0.1)
    time_step("From a stroke to the whole prediction", stalls, partial(paint, 1, 0.5))
    time_step("Accept", stalls, partial(job_of, segment, segment.accept_button.click))
    for layer in (strokes, segment.labels_layer()):
        segment.workspace.part(Autosave).saved(layer)  # or the next viewer would offer it back


def time_viewer(paths: list[Path], labelled: Path | None = None) -> None:
    """With a table of `labelled` images, Train and Segment are timed too."""
    with launch.workstation() as viewer:
        time_widgets(viewer, paths, labelled)


def time_widgets(viewer: napari.Viewer, paths: list[Path], labelled: Path | None) -> None:
    viewer.window.resize(1366, 768)
    load = launch.open_widget(viewer, "Load")
    spin(lambda: kernels.start_compiling().poll() is not None)
    stalls = Stalls(load.window())
    print("  Stalls are processor time of the window's thread (target 100 ms, without napari's share).")
    time_step("Load", stalls, partial(job_of, load, partial(load.open, paths)))
    for side, layer in zip(SIDES, viewer.layers[2:], strict=False):
        load.workspace.assign(f"{side}_labels", layer)
    register = launch.open_widget(viewer, "Register")
    spin(seconds=0.5)
    live_run(register, stalls, "First run")
    live_run(register, stalls, "Second run")
    seconds = register.workspace.shown.seconds
    delays = [cancel_delay(register, share * seconds) for share in (0.02, 0.1, 0.25, 0.5, 0.75)]
    print(f"  Cancel takes at most {max(delays):.2f} s (target 0.5)")
    if len(paths) > len(SIDES):
        time_step("Register by outlines", stalls, partial(job_of, register, register.register_outlined))
    review = launch.open_widget(viewer, "Review")
    time_step("Show the first run again", stalls, partial(review.workspace.restore_run, review.workspace.runs[0]))
    time_review(review, stalls)
    slice_times(viewer, review)
    if viewer.dims.ndim == 3:
        drag_in_three_planes(viewer, review, stalls)
    drag_distance_map(viewer, review, stalls)
    for compare in (Compare.OFF, Compare.OFF, Compare.FUSION):  # the first switch also builds napari's shaders
        review.view.display.view.compare = compare
        seconds = timed(partial(setattr, viewer.dims, "ndisplay", 3))
        print(f"  Switching to 3D with the comparison '{compare}': {seconds:.2f} s")
        viewer.dims.ndisplay = 2
    if labelled:
        time_painting(viewer, labelled, stalls)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(path) for path in sys.argv[1:5]] or [Path(folder, "ct.nii"), Path(folder, "mr.nii")]
        if not sys.argv[1:]:
            made = phantom((96, 96, 120))
            for image, path in zip((made.fixed, made.moving), paths, strict=True):
                io.write_image(resample(image, overlays.resized(image.grid, SHAPE)), path)
        time_viewer(paths)
