"""Review's Figures tab."""

from contextlib import suppress

from napari.components import ViewerModel
from qtpy.QtGui import QPaintEvent
from qtpy.QtWidgets import QCheckBox, QTreeWidgetItem

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import TITLES, Figures, Structure, structures
from napari_mmreg.evaluation.figures import figure_text
from napari_mmreg.geometry import Image, Transform
from napari_mmreg.parallel import Progress
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.measuring import error_bound, place_of
from napari_mmreg.viewer.widgets.controls import (
    RoleChoice,
    fit_rows,
    form,
    highlighted,
    listen,
    one_shot,
    stack,
    table,
    text_label,
)
from napari_mmreg.viewer.widgets.review.structure_table import StructureTable
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.runs.cases import Case

_BY_LABELS = ("dice", "mean_surface_mm", "surface_mm")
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


def _as_of(run: Alignment, case: Case) -> Case:
    """Another run's masks and landmarks with the same labels and check points, which are read only once."""
    checks = ("fixed_labels", "moving_labels", "fixed_points", "moving_points", "guided")
    return run.case(**{name: getattr(case, name) for name in checks})


class FiguresTab(Tab):
    """The figures before registration beside those of every run on the same images, and each structure's."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.fixed_labels, self.moving_labels = (RoleChoice(self.workspace, f"{x}_labels") for x in ("fixed", "moving"))
        self.table, self.structures = (
            table("Point at a figure's name to see what it means.", "Figure"),
            StructureTable(),
        )
        self.structures.rows.itemClicked.connect(lambda: self.attempt(self._go_to_structure))
        self.caveats, self.anyway = text_label(), QCheckBox("Measure overlap by these labels anyway")
        self.anyway.setToolTip("It will look better than it is. For a true check, choose other labels above.")
        self.anyway.toggled.connect(self._fill)
        self.measure_button = self.button("Measure", "Measure again, for instance after painting.", self._measure_anew)
        self._known: dict[Transform | None, Figures] = {}
        self._of_structures: dict[Transform, list[Structure]] = {}
        self._columns: dict[str, Transform | None] = {}
        self._measured_by: object = None
        self._outdated, self._refresh_soon = True, one_shot(self, self._refresh)
        labels = form({"Fixed labels": self.fixed_labels, "Moving labels": self.moving_labels})
        self.lay_out(stack(labels, self.structures.rows, self.table, self.caveats, self.anyway), self.measure_button)
        for signal in (self.workspace.shown_changed, self.workspace.layers_changed, self.workspace.points_changed):
            listen(self, signal, self._refresh)
        listen(self, self.display.contours.outdated, self._forget)
        self._clear()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Unlike a show event, it also comes when the dock's tab is brought to the front."""
        if self._outdated:
            self._refresh_soon.start()

    def _forget(self) -> None:
        self._measured_by, self._outdated = None, self.visibleRegion().isEmpty()
        if not self.runner.busy:
            self.runner.say("" if self._outdated else "The labels have changed; click Measure.", "warning")

    def _refresh(self) -> None:
        """Measure what is missing, unless nobody is looking or a run is under way."""
        shown, self._outdated = self.workspace.shown, self.visibleRegion().isEmpty()
        if shown is None:
            self._measured_by = None  # which holds the scans
        if shown is None or self._outdated or shown.is_live:
            self._clear()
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
        first = runs[-1] if runs else shown
        measured_by = (*workspace.layers_of(shown), workspace.roles, workspace.points, first.fixed, first.moving)
        if measured_by != self._measured_by:
            self._measured_by, self._known, self._of_structures = measured_by, {}, {}
        known = self._known = {key: self._known[key] for key in columns.values() if key in self._known}
        of_structures = self._of_structures = {key: found for key, found in self._of_structures.items() if key in known}
        self._clear()
        self._columns = columns
        missing = [run for run in runs if run.transform not in known]
        if not missing and None in known and shown.transform in of_structures:
            self._fill()
            return
        read = workspace.measurable(shown)

        def work(job: Job) -> Case:
            case = read()
            known[None] = known.get(None) or case.evaluate()
            for index, run in enumerate(missing):
                job.report(Progress("measuring", index / len(missing)))
                known[run.transform] = _as_of(run, case).evaluate(run.transform, run.result.guides)
            if case.fixed_labels is None or case.moving_labels is None:
                job.notify("For Dice and surface distance, choose labels for both images.")
            return case

        def done(case: Case) -> None:
            self._fill()
            if case.fixed_labels is None and case.moving_labels is None:
                of_structures[shown.transform] = []
            elif shown.transform not in of_structures:
                self._measure_structures(shown, case, of_structures)

        self.runner.start("Measuring", work, done)

    def _measure_structures(self, run: Alignment, case: Case, found: dict[Transform, list[Structure]]) -> None:
        """A job of its own, since the error bound takes longer than all the rest."""
        known_bound = self.display.uncertainty if run is self.workspace.shown else None

        def work(job: Job) -> Image | None:
            bound = known_bound
            if bound is None and run.number:
                kernels.wait_until_compiled(job.report)
                with suppress(InputError):  # the images do not overlap
                    bound = error_bound(run)
            found[run.transform] = structures(run.transform, case.fixed_labels, case.moving_labels, bound)
            if case.fixed_labels is None or case.moving_labels is None:
                job.notify("For Dice and surface distance, choose labels for both images.")
            return bound

        def done(bound: Image | None) -> None:
            if bound is not None:
                self.display.set_uncertainty(run.transform, bound)
            self._fill()

        self.runner.start("Measuring each structure", work, done)

    def _clear(self) -> None:
        self._columns = {}
        self.table.clear()
        for widget in (self.structures.rows, self.caveats, self.anyway):
            widget.hide()

    def _fill(self) -> None:
        shown = self.workspace.shown
        if shown is None or not self._columns or not all(key in self._known for key in self._columns.values()):
            return
        columns = {title: self._known[key] for title, key in self._columns.items()}
        self.table.clear()
        self.table.setColumnCount(len(columns) + 1)
        self.table.setHeaderLabels(["Figure", *columns])
        measured = list(columns.values())
        summaries = [figures.summary() for figures in measured]
        for key, title in TITLES.items():
            if any(key in summary for summary in summaries):
                name, meaning = _ROWS.get(key, (title, ""))
                self._add(name, f"{title}. {meaning}", key, measured, [summary.get(key) for summary in summaries])
        for key, name in (("dice", "Dice"), ("surface_mm", "Surface")):
            for label, text in measured[0].names.items():
                values = [getattr(figures, key).get(label) for figures in measured]
                self._add(f"{name}, {text}"[:24], _ROWS[key][1], key, measured, values)
        caveats = dict.fromkeys(caveat for figures in measured for caveat in figures.caveats())
        self.caveats.setText("\n".join(caveats))
        self.caveats.setVisible(bool(caveats))
        self.anyway.setVisible(any("labels" in figures.guided for figures in measured))
        own = self._known.get(shown.transform, measured[0])
        hidden = [key for key in _BY_LABELS if self._is_withheld(own, key)]
        self.structures.fill(self._of_structures.get(shown.transform, []), shown, own, hidden)
        fit_rows(self.structures.rows, 1, 6)

    def _is_withheld(self, figures: Figures, key: str) -> bool:
        """Labels that guided a run, or that a model predicted, are not taken as its check unless the user asks."""
        return key in _BY_LABELS and "labels" in figures.guided and not self.anyway.isChecked()

    def _add(self, name: str, tip: str, key: str, columns: list[Figures], values: list[float | None]) -> None:
        texts = [
            figure_text(None if self._is_withheld(figures, key) else value) + figures.mark(key)
            for figures, value in zip(columns, values, strict=True)
        ]
        QTreeWidgetItem(self.table, [name, *texts]).setToolTip(0, tip)

    def _go_to_structure(self) -> None:
        label, run = self.structures.labels[highlighted(self.structures.rows, "structure")], self.workspace.shown
        if run and not self.runner.busy:
            read, go = self.workspace.measurable(run), self.workspace.part(Orientation).point_at
            self.runner.start("Finding it", lambda job: place_of(label, read(), run), go)
