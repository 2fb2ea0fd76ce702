"""How labels enter and leave the Segment widget."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.viewer import launch
from napari_mmreg.viewer.layers.images import LayerData, add_layer, layer_data, snapshot
from napari_mmreg.viewer.state.classes import Survey
from napari_mmreg.viewer.state.predicting import read_labelled, read_whole
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets import dialogs, dicom
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.segment.scan import ScanPanel
from napari_mmreg.workflows.training.labelled import on_grid_of, structures_alone

_KINDS = {"NIfTI": (".nii.gz", ".nii"), "3D Slicer segmentation": (".seg.nrrd",)}


def load(widget: ScanPanel) -> None:
    """The labels are put on the scan's grid, and go along with it if it was moved by hand."""
    image = widget.image_layer()
    if (path := dialogs.ask_file(widget, "Open labels", {"Labels": (*io.IMAGE_SUFFIXES, ".dcm")})) is None:
        return
    read = snapshot(widget.viewer, image)

    def work(job: Job) -> tuple[Survey, list[LayerData]]:
        scan = read()
        labels = io.read_labels(path, job.notify, like=scan.unmoved())
        top, *others = replace(on_grid_of(scan.unmoved(), labels), affine=scan.image.affine).layers()
        if others:
            job.notify(f"{labels.name} has structures that overlap, so some are in further layers. All are saved.")
        return Survey(top), [layer_data(other, visible=False) for other in others]

    def done(output: tuple[Survey, list[LayerData]]) -> None:
        found, others = output
        ids = found.merged_into(widget.classes)
        widget.take_renumbered(image, found, ids, lambda: [add_layer(widget.viewer, made) for made in others])

    widget.runner.start("Reading the labels", work, done)


def _finished(widget: ScanPanel) -> Callable[[], io.Labels]:
    if (layer := widget.labels_layer()) in widget.classes.proposals:
        raise InputError(f"{layer.name} holds only your corrections; click Accept, and then save the labels.")
    return read_whole(widget.workspace, widget.image_layer(), layer)


def save_as_dicom(widget: ScanPanel) -> None:
    read = _finished(widget)
    dicom.save_labels(widget, widget.image_layer(), lambda: structures_alone(read()))


def save(widget: ScanPanel) -> None:
    image, layer = widget.image_layer(), widget.labels_layer()
    read_scan, read = snapshot(widget.viewer, image), _finished(widget)

    def write(path: Path) -> None:
        scan = read_scan()
        if scan.source is not None and path.exists() and path.samefile(scan.source.path):
            raise InputError(f"{path} is the scan itself; choose another name for its labels")
        io.write_labels(replace(on_grid_of(scan.image, read()), affine=scan.unmoved().affine), path)

    widget.save("Save labels", layer.name, _KINDS, write, widget.workspace.part(Autosave).saving(layer))


def send(widget: ScanPanel) -> None:
    """Hand every scan with something painted, or with a proposal, to the Train widget."""
    viewer, classes = widget.viewer, widget.classes
    readers = [(read_labelled(widget.workspace, image), classes.side_of(image)) for image, _ in classes.labelled()]

    def work(job: Job) -> list[tuple[Image, Image, str]]:
        examples: list[tuple[Image, Image, str]] = []
        for read, side in readers:
            scan, labels = read()
            if labels.array.any():
                if side is None:
                    raise InputError(f"{scan.name} has no side; choose it under Image, then its Side.")
                examples.append((scan, labels, side))
        if not examples:
            raise InputError("Nothing is painted yet; label a scan of each modality first.")
        return examples

    def done(examples: list[tuple[Image, Image, str]]) -> None:
        widget.runner.say(f"Sent {', '.join(image.name for image, _, _ in examples)} to Train.")
        launch.open_widget(viewer, "Train").add_examples(examples)

    widget.runner.start("Reading the labels", work, done)
