"""Review's By hand tab: shifting and turning the moving image, and registering on from there or in one region."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari import layers
from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import QDoubleSpinBox, QGridLayout, QLabel, QPushButton, QWidget
from superqt.utils import signals_blocked

from napari_mmreg.errors import InputError
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.crosshair import Crosshair, Drag, Press
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.region import Region
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.by_hand import Nudges, judged_by_hand, refined, refining
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.widgets.controls import LayerChoice, choice, form, heading, listen, one_shot, row, text_label
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.register.running import start_run
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job, Runner

_STEPS = {"0.2 mm or °": 0.2, "1 mm or °": 1.0, "5 mm or °": 5.0}
_ARROWS = {"Left": (-1, 0), "Right": (1, 0), "Up": (0, -1), "Down": (0, 1)}
_TURNS = {"Control-Left": -1, "Control-Right": 1}
_RIGID, _AS_RUN = "Shift and turn only", "As the run did"
_HOW = "With Move on, drag or press the arrow keys in any plane. With Ctrl they turn about the crosshair."
_JUDGE_AFTER_MS = 600


class PoseFields(QWidget):
    """Three shifts and three turns or, in 2D, two and one."""

    def __init__(self) -> None:
        super().__init__()
        self.titles = [QLabel() for _ in range(3)]
        self.shifts, self.turns = ([QDoubleSpinBox() for _ in range(3)] for _ in range(2))
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for axis, title in enumerate(self.titles):
            layout.addWidget(title, 0, axis + 1, Qt.AlignmentFlag.AlignCenter)
            layout.setColumnStretch(axis + 1, 1)
        for line, (name, fields, most, tip) in enumerate(
            (
                (
                    "Shift, mm",
                    self.shifts,
                    1e5,
                    "How far the moving image is moved this way, at the fixed one's centre.",
                ),
                ("Turn, °", self.turns, 360, "How far it is turned about this axis: clockwise, looking along it."),
            ),
            1,
        ):
            layout.addWidget(QLabel(name), line, 0)
            for axis, field in enumerate(fields):
                field.setRange(-most, most)
                field.setDecimals(1)
                field.setKeyboardTracking(False)
                field.setMinimumWidth(60)
                field.setAlignment(Qt.AlignmentFlag.AlignCenter)
                field.setToolTip(tip)
                layout.addWidget(field, line, axis + 1)

    def show_values(self, shift_mm: tuple[float, ...], turn_degrees: tuple[float, ...], *, anatomical: bool) -> None:
        for title, text in zip(self.titles, ("Left", "Posterior", "Superior") if anatomical else "xyz", strict=True):
            title.setText(text)
        padding: list[float | None] = [None] * 2
        for field, value in zip(
            self.shifts + self.turns, [*[*shift_mm, None][:3], *[*padding, *turn_degrees][-3:]], strict=True
        ):
            with signals_blocked(field):
                field.setEnabled(value is not None)
                field.setValue(round(value or 0, 1) + 0.0)


class HandTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        part = self.workspace.part
        self.nudges, self.region, self._crosshair = part(Nudges), part(Region), part(Crosshair)
        self._orientation, self.fields = part(Orientation), PoseFields()
        for name, fields in (("shift_mm", self.fields.shifts), ("turn_degrees", self.fields.turns)):
            for axis, field in enumerate(fields):
                field.valueChanged.connect(partial(self._on_field, name, axis))
        self.step = choice("How far one key, or one click on a field's arrows, goes.", *_STEPS)
        self.step.currentTextChanged.connect(self._set_step)
        self.step.setCurrentIndex(1)
        self.move_button = self._tool_button("Move", _HOW, self._drag)
        self.back_button = self.button("Take back", "Delete the run that these nudges made.", self.nudges.take_back)
        tip = "Drag in one plane, and then in another to set the depth."
        self.box_button = self._tool_button("Drag a box", tip, self.region.drag_box)
        self.clear_button = self.button("Clear", "Use the whole image again.", self.region.clear, starts_job=False)
        tip = "Its closed shapes are the region. In one slice they reach through the volume; in several, between them."
        self.shapes = LayerChoice(self.workspace, tip, layers.Shapes, empty="Shapes…")
        self.shapes.currentIndexChanged.connect(self._on_shapes)
        self.how = choice("What Refine may change. Neither searches far from the start.", _RIGID, _AS_RUN)
        self.refine_button = self.button(
            "Refine", "Register on from the alignment on display, as a new run.", self._refine
        )
        self.extent, self.judge = text_label(), Runner()
        self._judge_soon = one_shot(self, self._judge_nudged, _JUDGE_AFTER_MS)
        self.judge.setParent(self)  # a runner of its own, which neither shows nor blocks the controls
        self.judge.hide()
        self.idle_only += [self.fields]
        body = column(
            self.fields,
            row(self.move_button, self.step, self.back_button),
            text_label(_HOW),
            heading("Refine from here"),
            form({"Region": row(self.box_button, self.clear_button, self.shapes), "Change": self.how}),
            self.extent,
        )
        # At the bottom, the fields stay under the pointer while the list and the verdict above them grow.
        body.widget().layout().insertStretch(0, 1)  # type: ignore[union-attr]
        self.lay_out(body, self.refine_button)
        listen(self, self.workspace.shown_changed, self._follow)
        listen(self, self.workspace.layers_changed, self._follow)
        listen(self, self.region.changed, self._describe_region)
        listen(self, self._crosshair.changed, self._follow_tool)
        self._has_keys = False
        self._follow()
        self._follow_tool()
        self._describe_region()

    def _tool_button(self, text: str, tip: str, tool: Any) -> QPushButton:
        def take() -> None:
            self.viewer.dims.ndisplay = 2
            self._show_moving()
            self._crosshair.tool = tool
            self.setFocus()  # so that the arrow keys reach the viewer

        def toggle() -> None:
            wanted, self._crosshair.tool = self._crosshair.tool != tool, None
            if wanted:
                self.with_images(take)

        button = self.button(text, tip, toggle)
        button.setCheckable(True)
        return button

    def _show_moving(self) -> None:
        view = self.display.view
        view.before = False
        if view.compare in (Compare.OFF, Compare.FIXED):
            view.compare = Compare.FUSION

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Out of sight, a drag that moves the image would come as a surprise."""
        self._crosshair.tool = None

    def _follow_tool(self) -> None:
        is_moving = self._crosshair.tool == self._drag
        self.move_button.setChecked(is_moving)
        self.box_button.setChecked(self._crosshair.tool == self.region.drag_box)
        if is_moving != self._has_keys:
            self._has_keys = is_moving
            for key in (*_ARROWS, *_TURNS):
                action = (lambda _, key=key: self.attempt(partial(self.press, key))) if is_moving else None
                self.viewer.bind_key(key, action, overwrite=True)

    def _set_step(self, text: str) -> None:
        for field in self.fields.shifts + self.fields.turns:
            field.setSingleStep(_STEPS[text])

    def _follow(self) -> None:
        run = self.workspace.shown
        if run is None:
            self._crosshair.tool = None
            self.fields.show_values((0, 0, 0), (0, 0, 0), anatomical=self._orientation.is_anatomical)
        elif not run.is_live:
            pose, is_volume = self.nudges.pose, run.transform.ndim == 3
            self.fields.show_values(
                pose.shift_mm, pose.turn_degrees, anatomical=is_volume and self._orientation.is_anatomical
            )
        if self.nudges.unjudged():
            self._judge_soon.start()

    def _judge_nudged(self) -> None:
        """Once the hand rests."""

        def work(job: Job) -> list[Alignment]:
            kernels.wait_until_compiled(job.report)
            return [judged_by_hand(run) for run in runs]

        if runs := self.nudges.unjudged():
            self.judge.start("Judging", work, self.workspace.take_verdicts)

    def _on_field(self, name: str, axis: int, value: float) -> None:
        def change() -> None:
            pose = self.nudges.pose
            values = list(getattr(pose, name))
            values[min(axis, len(values) - 1)] = value
            self._show_moving()
            self.nudges.set_pose(replace(pose, **{name: tuple(values)}))  # type: ignore[arg-type]

        self.attempt(partial(self.with_images, change))

    def _plane(self, across: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The LPS vectors that point right and down on screen, and the point to turn about."""
        if (run := self.workspace.shown) is None:
            raise InputError("No images are on display; choose a run, or a comparison in the View tab.")
        ndim, crosshair = run.transform.ndim, self._crosshair
        centre = crosshair.point if ndim == 3 and crosshair.is_shown else run.fixed.image.grid.centre
        right, down = self._orientation.screen_axes(across if ndim == 3 else 0)[:, :ndim]
        return right, down, centre

    def press(self, key: str) -> None:
        """In the plane that the pointer was last over."""
        (right, down, centre), step = self._plane(self._crosshair.pointed_plane), _STEPS[self.step.currentText()]
        if key in _TURNS:
            self.nudges.turn(np.radians(step * _TURNS[key]), right, down, centre)
        else:
            self.nudges.shift(step * np.array(_ARROWS[key]) @ [right, down])

    def _drag(self, press: Press) -> Drag:
        last = press.point

        def drag(point: np.ndarray) -> None:
            nonlocal last
            right, down, centre = self._plane(press.across)
            start, end = (complex(*[right, down] @ (at[: len(centre)] - centre)) for at in (last, point))
            last = point
            if end != start and press.with_control:
                self.nudges.turn(float(np.angle(end * start.conjugate())), right, down, centre)
            elif end != start:
                self.nudges.shift((end - start).real * right + (end - start).imag * down)

        return lambda point: self.attempt(partial(drag, point))

    def _on_shapes(self) -> None:
        shapes = self.shapes.layer
        if isinstance(shapes, layers.Shapes):
            self.attempt(partial(self.with_images, partial(self.region.use, shapes)))
        elif self.region.shapes is not None:
            self.region.clear()

    def _describe_region(self) -> None:
        with signals_blocked(self.shapes):
            self.shapes.layer = self.region.shapes
        box, text = self.region.box, "The whole image counts."
        if box is not None:
            text = f"Only the box of {' × '.join(f'{side:.0f}' for side in box[1] - box[0])} mm counts."
        self.extent.setText(text if self.region.shapes is None else "Only what the shapes enclose counts.")

    def _refine(self) -> None:
        self._crosshair.tool = None
        self.with_images(self._start_refining)

    def _start_refining(self) -> None:
        start = self.workspace.shown
        if start is None or start.is_live:
            raise InputError("A run is under way; wait for it, or cancel it.")
        region = self.region.snapshot(start.fixed.image)

        def prepared(run: Alignment) -> Alignment:
            masks = {**run.masks, "fixed_mask": region(run.masks.get("fixed_mask"))} if region else run.masks
            return replace(run, masks=masks, outlines=start.outlines)

        def done(run: Alignment) -> None:
            run, edit = refined(start, run, in_region=bool(region))
            self.workspace.update_run(run)
            self.runner.say(f"Run {run.number} lies {edit.mean_mm:.1f} mm from its start, on average.")

        settings = refining(start, self.workspace.models, rigid=self.how.currentText() == _RIGID)
        start_run(self, settings, lambda _: start.transform, done, prepared=prepared)
