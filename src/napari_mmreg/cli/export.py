"""mmreg export"""

from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.cli.options import Output, Threads, check_output
from napari_mmreg.cli.targets import Like, LikeSeries, LikeVolume, TransformFile, files_of, like_image, target_grid
from napari_mmreg.cli.terminal import readers_muted, say, warn
from napari_mmreg.errors import InputError
from napari_mmreg.io import read_image, read_transform, write_transform
from napari_mmreg.io.images import has_suffix
from napari_mmreg.workflows.runs.dicom_export import IDENTITY, export_dicom
from napari_mmreg.workflows.runs.record import is_run
from napari_mmreg.workflows.runs.run import load_run


def command(
    transform: TransformFile,
    output: Output,
    like: Like = None,
    inverse: Annotated[bool, typer.Option("--inverse", help="Write the map from moving to fixed points.")] = False,
    dicom: Annotated[
        bool,
        typer.Option("--dicom", help="Write a run as DICOM, into the folder -o. These files name the patient."),
    ] = False,
    different_patients: Annotated[
        bool, typer.Option("--different-patients", help="With --dicom: go on, though the scans' patient ids differ.")
    ] = False,
    on: Annotated[Path | None, typer.Option(help="The other image than --like, which a matrix of FSL needs.")] = None,
    like_series: LikeSeries = None,
    like_volume: LikeVolume = None,
    threads: Threads = None,
) -> None:
    """Write TRANSFORM as an ITK file (.h5, .tfm, .mat) or as a displacement field (.nii.gz, .nrrd, .mha).

    With --dicom, write a run's warped series, structure set, segmentation and registration object.
    """
    if dicom:
        if inverse or like or on or like_series or like_volume:
            raise InputError("--dicom writes into the run's fixed scan; leave out --inverse, --like and --on")
        _export_dicom(transform, output, different_patients)
        return
    if different_patients or has_suffix(output, ".dcm"):
        raise InputError(f"{output} would be DICOM, which is written as a folder; give --dicom, and -o with a folder")
    check_output(output, *files_of(transform), like, on)
    with readers_muted():
        between = (like_image(like, like_series, like_volume), read_image(on)) if like and on else None
        forward = read_transform(transform, (between[1], between[0]) if between and inverse else between)
        grid = target_grid(transform, like, like_series, like_volume, inverse=inverse)
    write_transform(forward.inverse() if inverse else forward, output, grid)


def _export_dicom(folder: Path, output: Path, different_patients: bool) -> None:
    if not is_run(folder):
        raise InputError(f"{folder} is not a run, and --dicom needs its scans; give a folder that `register` wrote")
    notes: list[str] = []
    with readers_muted():
        run = load_run(folder)
        files = export_dicom(run, output, different_patients=different_patients, notify=notes.append)
    warn(notes)
    say(f"Wrote {len(files)} DICOM files in {output}. {IDENTITY.format(run.case.fixed.name)}")
