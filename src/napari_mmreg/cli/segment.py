"""mmreg segment"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_mmreg import io
from napari_mmreg.cli.options import Output, Threads, check_output
from napari_mmreg.cli.terminal import readers_muted, warn
from napari_mmreg.errors import InputError
from napari_mmreg.io.images import find_image
from napari_mmreg.similarity.models.model import load_model
from napari_mmreg.similarity.models.segmentation import SegmentationModel


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model from 'mmreg train segmentation'.")],
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image file, or a DICOM folder.")],
    output: Output,
    side: Annotated[
        Literal["fixed", "moving"] | None,
        typer.Option(help="The side that this modality had in the training table. By default, it is recognised."),
    ] = None,
    series: Annotated[int | None, typer.Option(help="Which DICOM series of IMAGE, from 1.")] = None,
    volume: Annotated[int | None, typer.Option(help="Which volume of a 4D IMAGE, from 1.")] = None,
    threads: Threads = None,
) -> None:
    """Label IMAGE, on its own grid. NIfTI and .seg.nrrd keep the classes' names and colours."""
    check_output(output, model, image)
    loaded = load_model(model)
    if not isinstance(loaded, SegmentationModel):
        raise InputError(f"{model} was trained by {loaded.info.method}, which finds no organs; train by segmentation")
    notes: list[str] = []
    with readers_muted():
        scan = find_image(image, series, volume, "--{}").read(notes.append)
    io.write_labels(loaded.segment(scan, side), output)
    warn(notes)
