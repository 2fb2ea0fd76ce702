"""The transform that a command is given, and the grid that it leads onto."""

from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.images import IMAGE_SUFFIXES, find_image, has_suffix
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.workflows.runs.inputs import find_scan, input_places
from napari_mmreg.workflows.runs.record import RECORD, is_run, read_record, rules_of

TransformFile = Annotated[Path, typer.Argument(help="A run's folder, an ITK transform, or a displacement field.")]
Like = Annotated[
    Path | None,
    typer.Option(help="The image whose grid the output has: fixed, or moving with --inverse. A run knows its own."),
]
LikeSeries = Annotated[int | None, typer.Option(help="Which DICOM series of --like, from 1.")]
LikeVolume = Annotated[int | None, typer.Option(help="Which volume of --like, from 1.")]


def files_of(transform: Path) -> list[Path]:
    """The transform's file or, for a run's folder, every file that the run depends on."""
    if not is_run(transform):
        return [transform, transform / RUN_TRANSFORM]
    record = read_record(transform)
    inputs = [likeliest for role in record.files.paths() for likeliest in input_places(record, transform, role)[:1]]
    return [transform / RECORD, transform / RUN_TRANSFORM, *inputs, *record.files.paths().values()]


def run_grid(transform: Path, side: str) -> Grid | None:
    """The grid of the "fixed" or the "moving" image, if the transform is a run's folder."""
    if not is_run(transform):
        return None
    record = read_record(transform)
    return record.fixed_grid if side == "fixed" else record.grid_of(side) or find_scan(record, transform, side).grid


def target_grid(
    transform: Path, like: Path | None, series: int | None, volume: int | None, *, inverse: bool
) -> Grid | None:
    """The grid of `like` or, if the transform is a run's folder, of that run's fixed or moving image."""
    if like is None:
        return run_grid(transform, "moving" if inverse else "fixed")
    with rules_of(transform, like):
        return like_image(like, series, volume).grid


def like_image(like: Path, series: int | None, volume: int | None) -> Image:
    if volume is None and has_suffix(like, *IMAGE_SUFFIXES):  # only in DICOM can volumes differ in their grids
        volume = 1
    return find_image(like, series, volume, "--like-{}").read(lambda note: None)
