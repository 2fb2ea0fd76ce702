"""mmreg apply"""

from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg import io
from napari_mmreg.cli.options import Output, Threads, check_output
from napari_mmreg.cli.targets import Like, LikeSeries, LikeVolume, TransformFile, files_of, target_grid
from napari_mmreg.cli.terminal import readers_muted, warn
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Transform
from napari_mmreg.io.images import find_image, has_suffix
from napari_mmreg.io.labels import has_legend
from napari_mmreg.parallel import job
from napari_mmreg.warping import looks_like_labels, warp


def command(
    transform: TransformFile,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, labels or points in the moving space.")],
    output: Output,
    like: Like = None,
    labels: Annotated[
        bool | None,
        typer.Option("--labels/--image", help="Keep ids, or interpolate. By default, it follows what INPUT holds."),
    ] = None,
    inverse: Annotated[bool, typer.Option("--inverse", help="Bring INPUT from the fixed to the moving space.")] = False,
    series: Annotated[int | None, typer.Option(help="Which DICOM series of INPUT, from 1.")] = None,
    volume: Annotated[int | None, typer.Option(help="Which volume of a 4D INPUT, from 1.")] = None,
    like_series: LikeSeries = None,
    like_volume: LikeVolume = None,
    threads: Threads = None,
) -> None:
    """Bring INPUT from the moving image's space into the fixed image's. Points land where the image content lands."""
    check_output(output, *files_of(transform), source, like)
    notes: list[str] = []
    with readers_muted(), job():
        forward = io.read_transform(transform)
        mapping = forward.inverse() if inverse else forward
        if has_suffix(source, *io.POINT_SUFFIXES, ".txt", ".tsv", ".json"):
            _move_points(source, mapping.inverse(), output)
            return
        grid = target_grid(transform, like, like_series, like_volume, inverse=inverse)
        if grid is None:
            side = "moving" if inverse else "fixed"
            raise InputError(f"{source} needs a grid to be warped onto; give the {side} image with --like")
        image = None
        if not labels and (labels is False or not has_legend(source)):
            image = find_image(source, series, volume, "--{}").read(notes.append)
        if image is not None and (labels is False or not looks_like_labels(image)):
            io.write_image(warp(image, mapping, grid, labels=False), output)
        else:
            layers = [image] if image else io.read_label_layers(source, notes.append, series=series, volume=volume)
            io.write_labels([warp(layer, mapping, grid, labels=True) for layer in layers], output)
            if image:
                notes.append(f"{source} looks like labels, so its ids were kept; to interpolate it, give --image")
    warn(notes)


def _move_points(source: Path, mapping: Transform, output: Path) -> None:
    points = io.read_points(source, ndim=mapping.ndim)
    io.write_points(io.Points(mapping.map_points(points.positions), points.names), output)
