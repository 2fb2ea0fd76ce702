"""The transform that a command is given, and the grid that it leads onto."""

from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.geometry import Grid
from napari_mmreg.io.images import IMAGE_SUFFIXES, find_image, has_suffix
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.workflows.runs.run import RECORD, is_run, read_record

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
    return [transform / RECORD, transform / RUN_TRANSFORM, *read_record(transform).files.paths().values()]


def target_grid(
    transform: Path, like: Path | None, series: int | None, volume: int | None, *, inverse: bool
) -> Grid | None:
    """The grid of `like` or, if the transform is a run's folder, of that run's fixed or moving image."""
    if like is None and is_run(transform):
        record = read_record(transform)
        if not inverse:
            return record.fixed_grid
        like, series, volume = record.files.moving, record.files.moving_series, record.files.moving_volume
    if like is None:
        return None
    if volume is None and has_suffix(like, *IMAGE_SUFFIXES):  # only in DICOM can volumes differ in their grids
        volume = 1
    return find_image(like, series, volume, "--like-{}").read(lambda note: None).grid
