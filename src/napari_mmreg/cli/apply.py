"""mmreg apply"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg import io
from napari_mmreg.cli.options import Output, Threads, check_output
from napari_mmreg.cli.targets import Like, LikeSeries, LikeVolume, TransformFile, files_of, like_image, run_grid
from napari_mmreg.cli.terminal import readers_muted, say, warn
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image, Transform
from napari_mmreg.io.images import find_image, has_suffix
from napari_mmreg.io.labels import has_legend, is_clinical
from napari_mmreg.parallel import job
from napari_mmreg.warping import background, looks_like_labels, warp
from napari_mmreg.workflows.runs.inputs import find_scan
from napari_mmreg.workflows.runs.record import is_run, read_record, rules_of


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
    on: Annotated[
        Path | None,
        typer.Option(help="The image that INPUT's voxel indices or contours lie on. A run knows its own."),
    ] = None,
    series: Annotated[int | None, typer.Option(help="Which DICOM series of INPUT, from 1.")] = None,
    volume: Annotated[int | None, typer.Option(help="Which volume of a 4D INPUT, from 1.")] = None,
    like_series: LikeSeries = None,
    like_volume: LikeVolume = None,
    threads: Threads = None,
) -> None:
    """Bring INPUT from the moving image's space into the fixed image's. Points land where the image content lands."""
    check_output(output, *files_of(transform), source, like, on)
    notes: list[str] = []
    side, other = ("fixed", "moving") if inverse else ("moving", "fixed")

    @cache
    def under() -> Image | None:
        """The image that INPUT lies on."""
        if on:
            return io.read_image(on, notify=notes.append)
        return find_scan(read_record(transform), transform, side) if is_run(transform) else None

    def read_mapping(scan: Image | None) -> Transform:
        """From the output's points to INPUT's. A matrix of FSL means nothing without both images."""
        between = (scan, target) if inverse else (target, scan)
        forward = io.read_transform(transform, (between[0], between[1]) if between[0] and between[1] else None)
        return forward.inverse() if inverse else forward

    with readers_muted(), job(), rules_of(transform, source, like, on):
        target = like_image(like, like_series, like_volume) if like else None
        if has_suffix(source, *io.POINT_SUFFIXES, ".txt", ".tsv", ".json"):
            scan = under() if on else None
            mapping = read_mapping(scan)
            points = io.read_points(source, scan.grid if scan else lambda: run_grid(transform, side), ndim=mapping.ndim)
            io.write_points(replace(points, positions=mapping.inverse().map_points(points.positions)), output)
            return
        if (grid := target.grid if target else run_grid(transform, other)) is None:
            raise InputError(f"{source} needs a grid to be warped onto; give the {other} image with --like")
        if labels or (labels is None and has_legend(source)):
            scan = under() if is_clinical(source) else None
            image: Image = io.read_labels(source, notes.append, like=scan, series=series, volume=volume)
        else:
            image = find_image(source, series, volume, "--{}").read(notes.append)
        ids = isinstance(image, io.Labels) or (labels is None and looks_like_labels(image))
        warped = warp(image, read_mapping(under() if on else image), grid, labels=ids)
        (io.write_labels if ids else io.write_image)(warped, output)
    warn(notes)
    if not ids:
        fill = ", ".join(f"{value:.4g}" for value in background(image).ravel())
        way = " To keep ids, give --labels." * (labels is None)
        say(f"{source} was interpolated as an image, and filled with {fill} beyond its edge.{way}")
    elif not isinstance(image, io.Labels):
        say(f"{source} looks like labels, so its ids were kept. To interpolate it, give --image.")
