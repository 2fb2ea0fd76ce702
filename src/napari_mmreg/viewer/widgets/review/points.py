"""Review's Correct tab."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QTreeWidgetItem

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import contradicting
from napari_mmreg.io.points import pair_points
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.markers import Markers
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import go_to
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.matching_points import History, corrected, residuals_mm
from napari_mmreg.viewer.state.study import PointPair, Use, names_of
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import (
    choice,
    form,
    highlighted,
    listen,
    one_shot,
    row,
    stack,
    table,
    text_label,
)
from napari_mmreg.viewer.widgets.exporting import POINT_KINDS
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.runs.cases import named_points_on

USES: dict[str, Use] = {"Pull together": "constraint", "Start from": "start", "Only measure": "check"}
_USE_TIP = (
    "Pull together: makes a corrected copy of the run on display, and binds new runs.\n"
    "Start from: new runs begin with these pairs roughly matched.\n"
    "Only measure: check points, for the figures."
)
_SETTLE_MS = 60


class PointsTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.markers, self.history = self.workspace.part(Markers), self.workspace.part(History)
        self.use = choice(_USE_TIP, *USES)
        self.add_button = self.button(
            "Add a pair", "Click on a place in one image, then in the other.", self._toggle_adding
        )
        self.add_button.setCheckable(True)
        self.undo_button = self.button("Undo", "Take back the last change of points, and its correction.", self._undo)
        self.table = table(
            "Click on a pair to go there. In the picture, drag its ring (fixed) or its cross (moving).",
            "Pair",
            "Use",
            "Before, mm",
            "Now, mm",
        )
        self.table.itemClicked.connect(
            lambda item: self.workspace.part(Orientation).point_at(
                self.workspace.points[highlighted(self.table, "pair")].fixed
            )
        )
        self.remove_button = self.button("Remove", "Remove the highlighted pair.", self._remove)
        self.reuse_button = self.button("Change use", "Give the highlighted pair the use chosen above.", self._reuse)
        self.load_button = self.button("Load…", "A file of fixed points, then one of their partners.", self._load)
        self.save_button = self.button("Save…", "Two files: the fixed points and the moving points.", self._save)
        self.summary = text_label()
        self._odd: tuple[tuple[PointPair, ...], dict[int, float]] = (), {}
        self._view_before: dict[str, Any] | None = None
        self._settle = one_shot(self, lambda: self.attempt(self._take_edits), _SETTLE_MS)
        buttons = row(self.remove_button, self.reuse_button, self.load_button, self.save_button)
        self.lay_out(
            stack(form({"Use": self.use}), row(self.add_button, self.undo_button), self.table, self.summary, buttons)
        )
        listen(self, self.markers.edited, self._on_edited)
        listen(self, self.workspace.points_changed, self._list)
        listen(self, self.workspace.shown_changed, self._list)
        self._list()

    def _list(self) -> None:
        workspace, names = self.workspace, {use: text for text, use in USES.items()}
        run = workspace.shown if workspace.shown and workspace.is_current(workspace.shown) else None
        if run is None or run.is_live:
            self._stop_adding()
        if run and run.is_live:
            return
        self.table.clear()
        pairs, odd = workspace.points, self._contradicting(run)
        residuals = residuals_mm(pairs, run)
        titles = [pair.name or str(number) for number, pair in enumerate(pairs, 1)]
        for index, (pair, apart_mm) in enumerate(zip(pairs, residuals, strict=True)):
            title = "⚠ " * (index in odd) + titles[index][:20]
            QTreeWidgetItem(self.table, [title, names[pair.use], *(f"{value:.1f}" for value in apart_mm)])
        lines = []
        for use, text in names.items():
            if len(own := residuals[[pair.use == use for pair in pairs], 1]):
                caveat = "" if use == "check" else "; no independent check"
                lines.append(f"{text}: {own.mean():.1f} mm apart on average, {own.max():.1f} at most{caveat}.")
        lines += [f"⚠ Pair {titles[at]} contradicts the rest by {off:.0f} mm." for at, off in list(odd.items())[:3]]
        self.summary.setText("\n".join(lines))

    def _contradicting(self, run: Alignment | None) -> dict[int, float]:
        pairs, both = self.workspace.points, self.workspace.points_for(*USES.values())
        if run is None or both is None:
            return {}
        if self._odd[0] != pairs:
            self._odd = pairs, contradicting(*both, run.fixed.image.grid)
        return self._odd[1]

    def _toggle_adding(self) -> None:
        wanted = self.add_button.isChecked()
        self._stop_adding()
        self.runner.say("")
        if wanted:
            self.with_images(self._start_adding)

    def _start_adding(self) -> None:
        if self.workspace.shown and self.workspace.shown.is_live:
            raise InputError("A run is under way; add points when it ends.")
        view = self.display.view
        self._view_before, view.before = view.model_dump(include={"compare", "lines", "map"}), False
        view.show_only(Compare.FIXED)
        self.viewer.dims.ndisplay = 2
        self.markers.start_adding()
        self.add_button.setChecked(True)
        self.runner.say("This is the fixed image. Click on a place that you can also find in the moving one.")

    def _stop_adding(self) -> None:
        self.add_button.setChecked(False)
        before, self._view_before = self._view_before, None
        if before is not None:
            self.markers.stop_adding()
            self.display.view.update(before)

    def _on_edited(self) -> None:
        self._settle.start()

    def _take_edits(self) -> None:
        if QApplication.mouseButtons() != Qt.MouseButton.NoButton:  # still dragging
            self._on_edited()
            return
        pairs, unpaired = self.markers.read(USES[self.use.currentText()])
        run = self.workspace.shown
        if run and unpaired is not None and pairs == self.workspace.points:
            self.display.view.compare = Compare.MOVING
            if not run.number and not run.moving.contains(unpaired):
                go_to(self.viewer, run.moving.image.grid.centre)
            self.runner.say(
                "This is the moving image. Click on the same place; scroll first if it is in another slice."
            )
            return
        self._stop_adding()
        self.change(pairs)

    def change(self, pairs: tuple[PointPair, ...]) -> None:
        """Replace the points, and correct the run on display if those that pull have changed."""
        workspace, run = self.workspace, self.workspace.shown
        pulling = [[pair for pair in points if pair.use == "constraint"] for points in (workspace.points, pairs)]
        if not (run and run.number and workspace.is_current(run)) or pulling[0] == pulling[1]:
            self.history.record(pairs)
            self.runner.say("")
            return

        def work(job: Job) -> Alignment:
            kernels.wait_until_compiled(job.report)
            return corrected(run, *pulling)

        def done(better: Alignment) -> None:
            if not workspace.is_current(run):
                raise InputError("Other images were chosen meanwhile, so nothing was corrected.")
            made = self.history.record(pairs, run, better)
            self.runner.say(f"Run {made.number} has the correction." if made else "The run meets these points already.")

        self.runner.start("Correcting", work, done, failed=self.markers.draw)

    def _undo(self) -> None:
        self._stop_adding()
        self.history.undo()
        self.runner.say("")

    def _remove(self) -> None:
        index, points = highlighted(self.table, "pair"), self.workspace.points
        self.change(points[:index] + points[index + 1 :])

    def _reuse(self) -> None:
        index, points = highlighted(self.table, "pair"), self.workspace.points
        self.change((*points[:index], replace(points[index], use=USES[self.use.currentText()]), *points[index + 1 :]))

    def _load(self) -> None:
        read, paths, use = self.workspace.unregistered(), list[Path](), USES[self.use.currentText()]
        for side in SIDES:
            if not (path := dialogs.ask_file(self, f"Points on the {side} image", {"Points": io.POINT_SUFFIXES})):
                return
            paths.append(path)

        def work(job: Job) -> tuple[PointPair, ...]:
            run = read()
            scans = zip((run.fixed, run.moving), paths, strict=True)
            fixed, moving = (named_points_on(scan.unmoved(), path) for scan, path in scans)
            fixed, moving = pair_points(fixed, moving)
            places = zip(run.fixed.as_seen(fixed.positions), run.moving.as_seen(moving.positions), strict=True)
            names = fixed.names or moving.names or [""] * len(fixed.positions)
            return tuple(PointPair(*place, use, name) for place, name in zip(places, names, strict=True))

        self.runner.start("Reading the points", work, lambda pairs: self.change(self.workspace.points + pairs))

    def _save(self) -> None:
        read, points = self.workspace.unregistered(), self.workspace.points_for(*USES.values())
        if points is None:
            raise InputError("There are no points to save; add a pair first.")
        if not (first := dialogs.ask_save(self, "Save the fixed points", "points_fixed.csv", POINT_KINDS)):
            return
        suffix = next(suffix for suffix in io.POINT_SUFFIXES if first.name.lower().endswith(suffix))
        names = names_of(self.workspace.points, *USES.values())
        second = first.with_name(f"{first.name[: -len(suffix)].removesuffix('_fixed')}_moving{suffix}")

        def work(job: Job) -> None:
            run = read()
            for scan, seen, path in zip((run.fixed, run.moving), points, (first, second), strict=True):
                io.write_points(io.Points(scan.in_file(seen), names), path)

        if dialogs.may_replace(self, second):
            self.runner.start("Saving the points", work, lambda _: self.runner.say(f"Saved {first} and {second.name}"))
