"""What the DICOM buttons do."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari import layers

from napari_mmreg.geometry import Image
from napari_mmreg.viewer.layers.images import Input, origin_of, snapshot
from napari_mmreg.viewer.storage.study_export import recorded
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.exporting import finished_run
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.runs.dicom_export import IDENTITY, DicomExport, save_labels_as_dicom

TIP = "Unlike all other files, these carry the patient's name and id."
_TITLE = "Save as DICOM, with the patient's name and id"
_QUESTION = (
    "{} and {} have different patient ids.\n\n"
    "The second would be filed under the patient and study of the first. Export it all the same?"
)


def export_run(panel: Panel) -> None:
    """The scans are checked before anything is asked."""
    run = finished_run(panel)
    record, moving = recorded(panel.workspace, run), panel.workspace.layers_of(run)[1]
    labels = moving and panel.workspace.study.scan(moving).labels
    drawn = origin.source if labels and (origin := origin_of(labels)) else None

    def check(job: Job) -> DicomExport:
        saved = record()
        files = saved.case.files.model_copy(update={"moving_labels": drawn and drawn.path})
        return DicomExport.of(replace(saved, case=replace(saved.case, files=files)))

    def ask(export: DicomExport) -> None:
        panel.runner.say("")
        question = _QUESTION.format(run.fixed.screen_name, run.moving.screen_name)
        if export.patients_differ and not dialogs.confirm(panel, "Different patients", question):
            panel.runner.say("Nothing was exported, as the patient ids differ.", "warning")
        elif folder := dialogs.ask_save_folder(panel, _TITLE, f"run{run.number}_dicom"):
            _write(panel, folder, run.fixed.screen_name, lambda job: export.write(folder, True, job.notify))

    panel.runner.start("Checking the scans", check, ask)


def save_labels(panel: Panel, image: layers.Layer, read_labels: Callable[[], Image]) -> None:
    """`read_labels` is for a worker, and gives them where the user sees them."""
    read_scan = snapshot(panel.viewer, image)

    def check(job: Job) -> Input:
        from napari_mmreg.io.clinical.writing.folders import reference_scan

        scan = read_scan()
        reference_scan(scan.source, scan.image)
        return scan

    def ask(scan: Input) -> None:
        def write(job: Job) -> list[Path]:
            assert folder is not None
            labels = replace(scan, image=read_labels()).unmoved()
            return save_labels_as_dicom(labels, scan.source, scan.unmoved(), folder)

        panel.runner.say("")
        if folder := dialogs.ask_save_folder(panel, _TITLE, "labels_dicom"):
            _write(panel, folder, scan.screen_name, write)

    panel.runner.start("Checking the scan", check, ask)


def _write(panel: Panel, folder: Path, scan: str, write: Callable[[Job], list[Path]]) -> None:
    def done(files: list[Path]) -> None:
        panel.runner.say(f"Saved {len(files)} DICOM files in {folder}\n{IDENTITY.format(scan)}")

    panel.runner.start("Writing DICOM", write, done)
