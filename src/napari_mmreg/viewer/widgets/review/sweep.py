"""Review's Tune tab: the pair's curve of accuracy against distortion (Michel 2013, fig. 5.8)."""

from typing import Any

from napari.components import ViewerModel

from napari_mmreg.errors import InputError
from napari_mmreg.parallel import Progress
from napari_mmreg.registration import Result
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.by_hand import repeated
from napari_mmreg.viewer.widgets.controls import listen, stack, text_label
from napari_mmreg.viewer.widgets.curve import ACCENT
from napari_mmreg.viewer.widgets.exporting import finished_run
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.cohorts.curves import NO_CHECK, measured
from napari_mmreg.workflows.cohorts.sweep import MEASURES, SMOOTHNESS, SweepPoint, sweep_pair

_ABOUT = (
    "Repeats the run on display at five values of smoothness. Click on a point of the curve to see that result and "
    "use its smoothness. A good one is where more distortion stops paying off."
)


class SweepTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.sweep_button = self.button("Draw the curve", "It takes about five times as long as one run.", self._sweep)
        self.canvas: Any = None
        self._plot, self._runs = stack(), list[Alignment]()
        self.lay_out(column(text_label(_ABOUT), self._plot), self.sweep_button)
        listen(self, self.workspace.runs_changed, self._let_go)

    def _let_go(self) -> None:
        """The curve goes with the last run of its scans."""
        if self._runs and not any(run.has_images_of(self._runs[0]) for run in self.workspace.runs):
            self._runs = []
            self._plot.hide()

    def _sweep(self) -> None:
        run = finished_run(self)
        if run.settings is None or not run.settings.may_deform:
            raise InputError(f"Smoothness plays no part in run {run.number}; register with the deformable stage first.")
        read, options = self.workspace.measurable(run), run.settings.model_dump(exclude={"similarity", "smoothness"})

        def work(job: Job) -> list[tuple[SweepPoint, Result]]:
            import matplotlib.figure  # noqa: F401  (slow, so it is loaded here)

            kernels.wait_until_compiled(job.report)
            found: list[tuple[SweepPoint, Result]] = []

            def report(progress: Progress) -> None:
                share = (len(found) + progress.fraction) / len(SMOOTHNESS)
                job.report(Progress(f"smoothness {SMOOTHNESS[len(found)]:g}", share))

            for point in sweep_pair(read(), run.similarity, progress=report, **options):
                found.append(point)
            return found

        def done(found: list[tuple[SweepPoint, Result]]) -> None:
            self._runs = [repeated(run, result) for _, result in found]
            self._draw([point for point, _ in found])

        self.runner.start("Registering", work, done)

    def _draw(self, points: list[SweepPoint]) -> None:
        if self.canvas is None:
            from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
            from matplotlib.figure import Figure

            self.canvas = FigureCanvasQTAgg(Figure(layout="constrained", facecolor="none"))
            self.canvas.setStyleSheet("background: transparent;")
            self.canvas.setFixedHeight(280)
            self.canvas.setMinimumWidth(200)
            self.canvas.mpl_connect("pick_event", lambda event: self.attempt(lambda: self.pick(event.ind[0])))
            self._plot.layout().addWidget(self.canvas)  # type: ignore[union-attr]
        key, ink = measured(points)[0], self.palette().windowText().color().name()
        self._plot.show()
        self.canvas.figure.clear()
        axes = self.canvas.figure.subplots()
        self._places = [(point.energy, point.measures.get(key, float("nan"))) for point in points]
        axes.plot(*zip(*self._places, strict=True), "o-", color=ACCENT, picker=_nearest)
        (self._ring,) = axes.plot([], [], "o", markersize=14, markerfacecolor="none", color=ink)
        for point, place in zip(points, self._places, strict=True):
            axes.annotate(f"{point.smoothness:g}", place, (8, -10), textcoords="offset points", color=ink, size=8)
        axes.set_xlabel("Distortion (harmonic energy)", color=ink, size=8)
        axes.set_ylabel(MEASURES[key], color=ink, size=8)
        axes.tick_params(colors=ink, labelsize=7)
        axes.spines[:].set_color(ink)
        axes.set_facecolor("none")
        axes.margins(0.12)
        self.canvas.draw_idle()
        if key == "nmi_gain":
            self.runner.say("With no labels or check points, this favours too much distortion.", "warning")
        elif key in points[0].no_check:
            self.runner.say(NO_CHECK.removeprefix("* "), "warning")

    def pick(self, index: int) -> None:
        """Show one of the curve's results, as a run in the list."""
        run = self._runs[index]
        listed = next((other for other in self.workspace.runs if other.transform is run.transform), None)
        run = listed or self.workspace.add_run(run, show=False)
        self.workspace.restore_run(run)
        self.workspace.smoothness = run.result.settings.smoothness
        self.workspace.smoothness_picked.emit()
        self._ring.set_data(*zip(self._places[index], strict=True))
        self.canvas.draw_idle()
        self.runner.say(f"Showing run {run.number}. Register now uses smoothness {self.workspace.smoothness:g}.")


def _nearest(line: Any, click: Any) -> tuple[bool, dict[str, list[int]]]:
    """Any click in the plot picks the point nearest to it."""
    offsets = line.axes.transData.transform(line.get_xydata()) - (click.x, click.y)
    return click.inaxes is line.axes, {"ind": [int((offsets**2).sum(1).argmin())]}
