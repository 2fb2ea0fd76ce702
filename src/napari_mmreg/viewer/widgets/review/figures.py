"""Review's Figures tab."""

from napari.components import ViewerModel
from qtpy.QtGui import QPaintEvent
from qtpy.QtWidgets import QTreeWidgetItem

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import TITLES, Figures
from napari_mmreg.evaluation.figures import figure_text
from napari_mmreg.geometry import Transform
from napari_mmreg.parallel import Progress
from napari_mmreg.viewer.widgets.controls import RoleChoice, form, listen, one_shot, stack, table
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job

_ROWS = {
    "dice": ("Dice, mean", "Overlap of the labels: 1 is perfect, 0 is none."),
    "surface_mm": ("Surface, mm", "95% of a label's surface is at most this far from its partner's."),
    "landmark_mm": ("Points, mm", "How far apart the check points are."),
    "landmark_max_mm": ("Worst point, mm", "How far apart the worst pair of check points is."),
    "nmi": ("Mutual information", "How well one image's grey values predict the other's. Higher is better."),
    "overlap": ("Coverage", "Low values mean that much of the fixed image has nothing to match."),
    "jacobian_min": ("Jacobian, least", "1 keeps the size. Near 0 the moving image is blown up; below 0 it folds."),
    "jacobian_max": ("Jacobian, greatest", "1 keeps the size. At 2 the moving image is squeezed to half its volume."),
    "folded_voxels": ("Folded voxels", "Where tissue is turned inside out. It should be 0."),
    "harmonic_energy": ("Harmonic energy", "How strongly the image is distorted overall. Lower is gentler."),
    "nonrigid_energy": ("  without the turn", "The same, not counting a turn of the whole image."),
}


class FiguresTab(Tab):
    """The figures before registration, beside those of every run on the same images."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.fixed_labels, self.moving_labels = (RoleChoice(self.workspace, f"{x}_labels") for x in ("fixed", "moving"))
        self.table = table("Point at a figure's name to see what it means.", "Figure")
        self.measure_button = self.button("Measure", "Measure again, for instance after painting.", self._measure_anew)
        self._known: dict[Transform | None, Figures] = {}
        self._measured_by: object = None
        self._outdated, self._refresh_soon = True, one_shot(self, self._refresh)
        labels = form({"Fixed labels": self.fixed_labels, "Moving labels": self.moving_labels})
        self.lay_out(stack(labels, self.table), self.measure_button)
        for signal in (self.workspace.shown_changed, self.workspace.layers_changed, self.workspace.points_changed):
            listen(self, signal, self._refresh)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Unlike a show event, it also comes when the dock's tab is brought to the front."""
        if self._outdated:
            self._refresh_soon.start()

    def _refresh(self) -> None:
        """Measure what is missing, unless nobody is looking or a run is under way."""
        shown, self._outdated = self.workspace.shown, self.visibleRegion().isEmpty()
        if shown is None or self._outdated or shown.is_live:
            self.table.clear()
        else:
            self.attempt(self._measure)

    def _measure_anew(self) -> None:
        self._measured_by = None
        if self.workspace.shown is None:
            self.show_unregistered(self._measure)
        else:
            self._measure()

    def _measure(self) -> None:
        workspace, shown = self.workspace, self.workspace.shown
        if shown is None or shown.is_live:
            raise InputError("A run is under way; its figures appear when it ends.")
        runs = [run for run in reversed(workspace.runs) if run is shown or run.has_images_of(shown)]
        columns = {"Before": None} | {f"Run {run.number}": run.transform for run in runs}
        measured_by = (
            shown.fixed.layer(),
            shown.moving.layer(),
            dict(workspace.roles),
            workspace.points,
            runs[-1:] or shown,
        )
        if measured_by != self._measured_by:
            self._measured_by, self._known = measured_by, {}
        known = self._known = {key: self._known[key] for key in columns.values() if key in self._known}
        missing = [transform for transform in columns.values() if transform not in known]
        if not missing:
            self._fill({title: known[transform] for title, transform in columns.items()})
            return
        read = workspace.measurable(shown)

        def work(job: Job) -> None:
            case = read()
            for index, transform in enumerate(missing):
                job.report(Progress("measuring", index / len(missing)))
                known[transform] = case.evaluate(transform)
            if case.fixed_labels is None or case.moving_labels is None:
                job.notify("For Dice and surface distance, choose labels for both images.")

        self.table.clear()
        self.runner.start(
            "Measuring", work, lambda _: self._fill({title: known[key] for title, key in columns.items()})
        )

    def _fill(self, columns: dict[str, Figures]) -> None:
        self.table.clear()
        self.table.setColumnCount(len(columns) + 1)
        self.table.setHeaderLabels(["Figure", *columns])
        summaries, names = [figures.summary() for figures in columns.values()], columns["Before"].names
        for key, title in TITLES.items():
            if any(key in summary for summary in summaries):
                name, meaning = _ROWS.get(key, (title, ""))
                self._add(name, f"{title}. {meaning}", [summary.get(key) for summary in summaries])
        for key, name in (("dice", "Dice"), ("surface_mm", "Surface")):
            for label, text in names.items():
                self._add(f"{name}, {text}"[:24], _ROWS[key][1], [getattr(x, key).get(label) for x in columns.values()])

    def _add(self, name: str, tip: str, values: list[float | None]) -> None:
        item = QTreeWidgetItem(self.table, [name, *map(figure_text, values)])
        item.setToolTip(0, tip)
