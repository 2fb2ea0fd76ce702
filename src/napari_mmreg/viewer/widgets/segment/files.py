"""How labels enter and leave the Segment widget."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.viewer import launch
from napari_mmreg.viewer.layers.images import snapshot
from napari_mmreg.viewer.state.classes import Survey
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.training.labelled import as_labels, on_grid_of

if TYPE_CHECKING:
    from napari_mmreg.viewer.widgets.segment.widget import Segment

_KINDS = {"NIfTI": (".nii.gz", ".nii"), "3D Slicer segmentation": (".seg.nrrd",)}


def load(widget: "Segment") -> None:
    """The labels are put on the scan's grid, and go along with it if it was moved by hand."""
    image = widget.image_layer()
    if (path := dialogs.ask_file(widget, "Open labels", {"Labels": io.IMAGE_SUFFIXES})) is None:
        return
    read = snapshot(widget.viewer, image)

    def work(job: Job) -> Survey:
        scan = read()
        labels = io.read_labels(path, job.notify, like=scan.unmoved())
        return Survey(replace(on_grid_of(scan.unmoved(), labels), affine=scan.image.affine))

    def done(found: Survey) -> None:
        widget.take_renumbered(image, found, widget.classes.merge(found))

    widget.runner.start("Reading the labels", work, done)


def save(widget: "Segment") -> None:
    image, layer = widget.image_layer(), widget.labels_layer()
    read_scan, read_labels = snapshot(widget.viewer, image), snapshot(widget.viewer, layer)

    def write(path: Path) -> None:
        scan = read_scan()
        if scan.source is not None and path.exists() and path.samefile(scan.source.path):
            raise InputError(f"{path} is the scan itself; choose another name for its labels")
        io.write_labels(
            replace(on_grid_of(scan.image, as_labels(read_labels().image)), affine=scan.unmoved().affine), path
        )

    widget.save("Save labels", layer.name, _KINDS, write, widget.workspace.part(Autosave).saving(layer))


def send(widget: "Segment") -> None:
    """Hand every scan with something painted to the Train widget."""
    viewer, classes = widget.viewer, widget.classes
    readers = [
        (snapshot(viewer, image), snapshot(viewer, own), classes.side_of(image)) for image, own in classes.labelled()
    ]

    def work(job: Job) -> list[tuple[Image, Image, str]]:
        examples = []
        for read_scan, read_labels, side in readers:
            if (labels := read_labels().image).array.any():
                scan = read_scan().image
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
