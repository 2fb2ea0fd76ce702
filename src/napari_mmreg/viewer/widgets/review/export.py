"""Review's Export tab: the verdict, the report, and results going out and coming in."""

from dataclasses import replace
from pathlib import Path

from napari.components import ViewerModel

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.overlays import Overlaid
from napari_mmreg.viewer import kernels, launch
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.storage.study_export import recorded, save_in
from napari_mmreg.viewer.widgets import dialogs, dicom, exporting
from napari_mmreg.viewer.widgets.controls import LayerChoice, choice, heading, row
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.review.assessment import AssessmentForm
from napari_mmreg.viewer.widgets.review.tab import Tab
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.cohorts.review import is_batch
from napari_mmreg.workflows.runs.record import RECORD, REPORT, is_run


class ExportTab(Tab):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.assessment = AssessmentForm(self)
        tip = "Any layer, such as labels or another contrast. One of a third scan goes by that scan's own alignment."
        self.layer = LayerChoice(self.workspace, tip, empty="The other image")
        self.onto = choice("The image on whose grid the result lies.", *(f"onto {side}" for side in SIDES))
        self.layer.currentIndexChanged.connect(self._propose_direction)
        button = self.button
        self.report_button = button(
            "Save report…", "One web page with pictures, figures and your verdict.", self._report
        )
        self.run_button = button("Save run…", "A folder with the transform, warped image and record.", self._save_run)
        self.all_button = button(
            "Export all…", "A run folder and a report for every aligned scan.", lambda: exporting.export_all(self)
        )
        self.dicom_button = button(
            "DICOM…", f"The warped series, contours and registration. {dicom.TIP}", lambda: dicom.export_run(self)
        )
        self.add_button = button(
            "Add as layer",
            "Add it, registered, as a new layer.",
            lambda: exporting.add_warped(self, self.layer.layer, self._onto),
        )
        self.save_button = button(
            "Save…",
            "Save it, registered, on that image's grid.",
            lambda: exporting.save_warped(self, self.layer.layer, self._onto),
        )
        self.points_button = button("Point file…", "Carry a file of points onto that image.", self._warp_points)
        self.forward_button = button(
            "Forward…",
            "Resamples moving onto fixed in SimpleITK, ANTs or 3D Slicer.",
            lambda: exporting.save_transform(self),
        )
        self.inverse_button = button(
            "Inverse…", "Resamples fixed onto moving.", lambda: exporting.save_transform(self, inverse=True)
        )
        self.load_button = button(
            "Transform…", "Review another tool's transform on the chosen images.", self._load_transform
        )
        self.open_button = button(
            "Run folder…", "Open a saved run with its images, or a batch to review.", self._open_run
        )
        self.lay_out(
            column(
                heading("Your verdict"),
                self.assessment,
                row(self.report_button, self.run_button, self.all_button, self.dicom_button),
                heading("Carry"),
                row(self.layer, self.onto),
                row(self.add_button, self.save_button, self.points_button),
                heading("Save the transform"),
                row(self.forward_button, self.inverse_button),
                heading("Load"),
                row(self.load_button, self.open_button),
            )
        )

    @property
    def _onto(self) -> str:
        return SIDES[self.onto.currentIndex()]

    def _propose_direction(self) -> None:
        run, layer = self.workspace.shown, self.layer.layer
        if run and layer is not None:
            self.onto.setCurrentIndex(int(chains.side_of(self.workspace, run, layer) == "fixed"))

    def _report(self) -> None:
        record = recorded(self.workspace, exporting.finished_run(self))

        def write(path: Path) -> None:
            from napari_mmreg.workflows.runs.report import write_report

            write_report(record(), path)

        self.save("Save the report", REPORT, {"Web page": (".html",)}, write)

    def _save_run(self) -> None:
        run = exporting.finished_run(self)
        record, folder = (
            recorded(self.workspace, run),
            dialogs.ask_save_folder(self, "Save the run in a folder", f"run{run.number}"),
        )
        if folder is None:
            return
        if is_run(folder) and not dialogs.confirm(self, "Replace?", f"{folder} already holds a run. Replace it?"):
            return

        def done(_: None) -> None:
            for other in self.workspace.runs:
                if other.transform is run.transform or other.folder == folder:
                    self.workspace.update_run(
                        replace(other, folder=folder if other.transform is run.transform else None)
                    )
            self.runner.say(f"Saved the run in {folder}")

        def work(job: Job) -> None:
            reviews.wait(folder)
            save_in(folder, record())

        reviews = self.workspace.part(Reviews)
        self.runner.start("Saving the run", work, done)

    def _warp_points(self) -> None:
        run, onto = exporting.finished_run(self), self._onto
        run, other = (run, "moving") if onto == "fixed" else (run.reversed(), "fixed")
        if source := dialogs.ask_file(self, f"Points on the {other} image", {"Points": io.POINT_SUFFIXES}):

            def write(path: Path) -> None:
                points = io.read_points(source, run.moving.unmoved().grid)
                io.write_points(replace(points, positions=run.file_result.warp_points(points.positions)), path)

            self.save(f"Save the points, on the {onto} image", "warped_points.csv", exporting.POINT_KINDS, write)

    def _load_transform(self) -> None:
        read = self.workspace.unregistered()
        if not (path := dialogs.ask_file(self, "Load a transform", {"Transforms": (*io.TRANSFORM_SUFFIXES, ".dcm")})):
            return

        def work(job: Job) -> tuple[Alignment, Overlaid]:
            run = read().with_transform_from(path)
            pair = run.pair()
            if not run.moving.contains(run.transform.map_points(pair.probes)).any():
                warning = "The transform misses the moving image: it may be for other images, or the other direction."
                return replace(run, warnings=(warning,)), pair
            kernels.wait_until_compiled(job.report)
            return run.judged(), pair

        self.runner.start(f"Reading {path.name}", work, lambda output: self.workspace.add_run(*output))

    def _open_run(self) -> None:
        if folder := dialogs.ask_folder(self, "Open a run"):
            if not is_run(folder) and not is_batch(folder):
                raise InputError(f"{folder} holds no {RECORD}; choose the folder of one run, or of a batch.")
            launch.open_widget(self.viewer, "Load").open([folder])
