"""Review's tab for seeing what a similarity sees: the distance map and the mismatch map."""

import time

import numpy as np
from napari.components import ViewerModel
from qtpy.QtGui import QPainter, QPaintEvent

from napari_mmreg import similarity
from napari_mmreg.errors import InputError
from napari_mmreg.similarity import Similarity
from napari_mmreg.similarity.comparison import Comparison, Mahalanobis
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.cost_maps import CostMap, CostMaps
from napari_mmreg.viewer.layers.world import go_to
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.view import Compare, Map
from napari_mmreg.viewer.widgets.controls import choice, form, listen, one_shot, refill, row, stack, text_label
from napari_mmreg.viewer.widgets.curve import Curve
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.view_controls import ColourBar

_OF_RUN = "That of the run"
_RAW = {"Raw Gabor features": Mahalanobis("gabor"), "Raw patches": Mahalanobis("wide-patches")}
_REFIT_S = 1.5  # during a run; in between, the map follows the alignment with the last fit
_HINTS = {
    CostMap.OFF: "",
    CostMap.DISTANCE: "Click or drag on the image. Green is where the moving image resembles that point.",
    CostMap.MISMATCH: "Red is where the images disagree under the alignment on display.",
}


class Profile(Curve):
    """A curve with a line at its middle."""

    def paintEvent(self, event: QPaintEvent | None) -> None:
        super().paintEvent(event)
        painter = QPainter(self)
        painter.setPen(self.palette().windowText().color())
        painter.drawLine(self.width() // 2, 0, self.width() // 2, self.height() - self.fontMetrics().height())
        painter.end()


class MapsTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.maps = self.workspace.part(CostMaps)
        self.kind = choice("From one point to all others, or at every point under the current alignment.", *CostMap)
        self.kind.setCurrentText(self.maps.kind)
        self.similarity = choice("Whose costs to show. Raw features are compared by their Mahalanobis distance.")
        self.hint, self.outcome, self.profile = text_label(), text_label(), Profile()
        self.profile.setToolTip("The distance along the horizontal line through the point, which is at the middle.")
        self.drag_button = self.button("Drag the point", "Take the mouse back.", self.maps.grab_mouse, starts_job=False)
        self.search_button = self.button("Search all slices", "Go to the best match in the whole image.", self._search)
        self._distance = stack(self.profile, self.outcome, row(self.drag_button, self.search_button))
        self.colour_bar = ColourBar(lambda: None if self.maps.map.layer is None else self.maps.legend)
        self._fitted: tuple[Alignment, str | Similarity] | None = None
        self._fitted_at = 0.0
        # However fast the mouse moves, only its latest place is drawn.
        self._redraw = one_shot(self, lambda: self.attempt(self._draw))
        self.lay_out(
            column(form({"Map": self.kind, "Similarity": self.similarity}), self.hint, self.colour_bar, self._distance)
        )
        self.kind.currentTextChanged.connect(lambda: self.attempt(self._on_kind))
        self.similarity.currentTextChanged.connect(lambda: self.attempt(self._update))
        listen(self, self.workspace.models_changed, self._list_similarities)
        listen(self, self.workspace.shown_changed, self._update)
        listen(self, self.maps.outdated, self._draw_soon)
        listen(self, self.display.view.events.map, self._give_way)
        self._list_similarities()
        self._draw()

    def _give_way(self) -> None:
        """Two colour maps would mix."""
        if self.display.view.map != Map.OFF:
            self.kind.setCurrentText(CostMap.OFF)

    def _list_similarities(self) -> None:
        refill(self.similarity, [_OF_RUN, *self.workspace.models, *similarity.NAMES, *_RAW])
        self._update()

    def _on_kind(self) -> None:
        self.maps.kind = CostMap(self.kind.currentText())
        if not self.runner.busy:
            self.runner.say("")
        if self.maps.kind == CostMap.OFF:
            self.maps.comparison = self._fitted = None
            self._draw()
            return
        view = self.display.view
        is_of_moving = self.maps.kind == CostMap.DISTANCE and view.grey == Compare.FIXED
        view.show_only(Compare.MOVING if is_of_moving else view.grey)
        self._draw()
        self.with_images(self._update)

    def _update(self) -> None:
        """Draw what can be drawn now, and fit the costs to the shown run in the background."""
        run, name = self.workspace.shown, self.similarity.currentText()
        if self.maps.kind == CostMap.OFF:
            return
        wanted = run.similarity if run and name == _OF_RUN else (_RAW | self.workspace.models).get(name, name)
        if not (run and self._fitted and self._fitted[1] == wanted and self._fitted[0].has_images_of(run)):
            self.maps.comparison = self._fitted = None
        self._draw_soon()
        known = self.maps.comparison
        if run is None or self.runner.busy:
            return
        recent = run.is_live and time.monotonic() < self._fitted_at + _REFIT_S
        if known and (known.transform is run.transform or recent):
            return

        def work(job: Job) -> tuple[Comparison, tuple[float, float]]:
            kernels.wait_until_compiled(job.report)
            if known:
                comparison = known.following(run.transform)
            else:
                chosen = similarity.named(wanted) if isinstance(wanted, str) else wanted
                comparison = Comparison(run.fixed.image, run.moving.image, chosen, run.transform)
            return comparison, comparison.typical_range()

        def done(output: tuple[Comparison, tuple[float, float]]) -> None:
            if self.maps.kind != CostMap.OFF:
                (self.maps.comparison, self.maps.limits), self._fitted = output, (run, wanted)
                self._fitted_at = time.monotonic()
                self._update()

        self.runner.start("Preparing the map", work, done, failed=lambda: self.kind.setCurrentText(CostMap.OFF))

    def _draw_soon(self) -> None:
        self._redraw.start()

    def _draw(self) -> None:
        maps = self.maps
        self.kind.setCurrentText(maps.kind)
        maps.draw()
        self.colour_bar.follow()
        self.hint.setText(_HINTS[maps.kind])
        self._distance.setVisible(maps.marks.layer is not None)
        if maps.marks.layer is None:
            return
        costs, reach_mm = maps.profile()
        self.profile.stages = [(f"distance within ±{reach_mm:.0f} mm of the point", costs.tolist())]
        self.profile.update()
        if maps.best is None:
            self.outcome.setText("The point, or this slice, lies outside the images.")
        else:
            away_mm = np.linalg.norm(maps.best - maps.point)
            self.outcome.setText(
                f"This slice's best match (red cross) is {away_mm:.1f} mm from the point (white ring)."
            )

    def _search(self) -> None:
        comparison, point = self.maps.comparison, self.maps.point
        if comparison is None:
            return

        def work(job: Job) -> np.ndarray:
            if (match := comparison.nearest(point)) is None:
                raise InputError("The point lies outside the fixed image; drag it inside.")
            return comparison.transform.inverse().map_points(match)

        def done(best: np.ndarray) -> None:
            go_to(self.viewer, best)
            self.runner.say(f"The best match of all is in this slice, {np.linalg.norm(best - point):.1f} mm away.")
            self._update()

        self.runner.start("Searching", work, done)
