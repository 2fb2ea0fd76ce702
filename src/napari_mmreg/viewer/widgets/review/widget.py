"""The Review widget: the list of runs, above a tab for each thing to do with the one on display."""

import html

from napari.components import ViewerModel
from qtpy.QtCore import QSize
from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QTreeWidgetItem, QVBoxLayout, QWidget
from superqt.utils import signals_blocked

from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.by_hand import judged_by_hand
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import fit_rows, listen, push_button, row, table, text_label, wrap_column
from napari_mmreg.viewer.widgets.review.by_hand import HandTab
from napari_mmreg.viewer.widgets.review.cohort import CohortBar
from napari_mmreg.viewer.widgets.review.export import ExportTab
from napari_mmreg.viewer.widgets.review.figures import FiguresTab
from napari_mmreg.viewer.widgets.review.maps import MapsTab
from napari_mmreg.viewer.widgets.review.points import PointsTab
from napari_mmreg.viewer.widgets.review.sweep import SweepTab
from napari_mmreg.viewer.widgets.review.view import ViewTab
from napari_mmreg.viewer.widgets.runner import Job, Runner
from napari_mmreg.viewer.widgets.verdict import VerdictLabel


class Review(QWidget):
    """Inspects, measures, corrects and exports an alignment."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.workspace = workspace_of(napari_viewer)
        self.runs = table("Click on a run to show it.", "Run", "What", "Verdict")
        wrap_column(self.runs, 1, self._fit)
        self.runs.currentItemChanged.connect(self._restore)
        self.delete_button = push_button(
            "Delete", "Forget the run on display. Files that you saved stay.", self._delete
        )
        self.view, self.maps = ViewTab(napari_viewer), MapsTab(napari_viewer)
        self.figures, self.points = FiguresTab(napari_viewer), PointsTab(napari_viewer)
        self.sweep, self.export = SweepTab(napari_viewer), ExportTab(napari_viewer)
        self.hand, self.tabs = HandTab(napari_viewer), QTabWidget()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 3px; }")
        for tab, title, tip in (
            (self.view, "View", "Compare the images, and see the deformation."),
            (self.maps, "Maps", "See what a similarity sees: the distance map and the mismatch map."),
            (self.figures, "Figures", "Overlap, distances and distortion, before and after."),
            (self.hand, "By hand", "Shift and turn the moving image, and refine from there or in one region."),
            (self.points, "Correct", "Place matching points to correct, start or check an alignment."),
            (self.sweep, "Tune", "Try several values of smoothness, and pick one."),
            (self.export, "Export", "Give a verdict, write the report, and save or load results."),
        ):
            self.tabs.setTabToolTip(self.tabs.addTab(tab, title), tip)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 0, 2, 0)
        self.cohort, self.verdict, self.unsaved = CohortBar(self.workspace), VerdictLabel(self.workspace), text_label()
        self.unsaved.setStyleSheet("border-left: 3px solid #e5484d; padding: 2px 2px 2px 4px;")
        self.check_button = push_button("Check", "Look for signs that this alignment is wrong.", self._check)
        self.runner = Runner()
        self.runner.busy_changed.connect(self.check_button.setDisabled)
        self.verdict.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        beneath = row(self.verdict, self.check_button, self.delete_button)
        for widget in (self.cohort, self.unsaved, self.runs, beneath, self.runner):
            layout.addWidget(widget)
        self.cohort.hide()
        layout.addWidget(self.tabs, 1)
        listen(self, self.workspace.runs_changed, self._list)
        listen(self, self.workspace.shown_changed, self._highlight)
        listen(self, self.workspace.part(Reviews).written, self._on_written)
        self._list()
        self._on_written()

    def _on_written(self) -> None:
        failures = list(self.workspace.part(Reviews).failures.values())
        self.unsaved.setText("\n".join(failures[-2:]))
        self.unsaved.setVisible(bool(failures))

    def sizeHint(self) -> QSize:
        return self.view.sizeHint()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        self._fit()

    def _fit(self) -> None:
        """The list grows with its rows, to a quarter of the dock."""
        fit_rows(self.runs, 1, max(4, self.height() // 4 // self.fontMetrics().height()))

    def _list(self) -> None:
        with signals_blocked(self.runs):
            self.runs.clear()
            several = len({(run.fixed.screen_name, run.moving.screen_name) for run in self.workspace.runs}) > 1
            for run in self.workspace.runs:
                pair = run.moving.screen_name
                if run.fixed.layer() is not self.workspace.study.reference:
                    pair += f" to {run.fixed.screen_name}"
                title = f"{pair}: " * several + run.title + ", corrected" * bool(run.uncorrected)
                item = QTreeWidgetItem(
                    self.runs, [str(run.number), title, run.verdict or "doubtful" * bool(run.warnings)]
                )
                item.setToolTip(1, f"<p>{html.escape(f'{run.moving.screen_name} to {run.fixed.screen_name}')}</p>")
        self._fit()
        self._highlight()
        self.cohort.follow()

    def _highlight(self) -> None:
        runs, shown = self.workspace.runs, self.workspace.shown
        with signals_blocked(self.runs):
            self.runs.setCurrentItem(self.runs.topLevelItem(runs.index(shown) if shown in runs else -1))
        self.delete_button.setEnabled(shown in runs)
        self.check_button.setVisible(bool(shown and shown.number and not shown.is_judged))

    def _check(self) -> None:
        if (run := self.workspace.shown) is None:
            return

        def work(job: Job) -> list[Alignment]:
            kernels.wait_until_compiled(job.report)
            return [judged_by_hand(run)]

        self.runner.start("Checking", work, self.workspace.take_verdicts)

    def _restore(self, item: QTreeWidgetItem | None) -> None:
        if item is not None:
            self.workspace.restore_run(self.workspace.runs[self.runs.indexOfTopLevelItem(item)])

    def _delete(self) -> None:
        run = self.workspace.shown
        if run and dialogs.confirm(self, "Delete?", f"Delete run {run.number}, with its corrections and verdict?"):
            self.workspace.delete_run(run)
