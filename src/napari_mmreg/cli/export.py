"""mmreg export"""

from typing import Annotated

import typer

from napari_mmreg.cli.options import Output, Threads, check_output
from napari_mmreg.cli.targets import Like, LikeSeries, LikeVolume, TransformFile, files_of, target_grid
from napari_mmreg.cli.terminal import readers_muted
from napari_mmreg.io import read_transform, write_transform


def command(
    transform: TransformFile,
    output: Output,
    like: Like = None,
    inverse: Annotated[bool, typer.Option("--inverse", help="Write the map from moving to fixed points.")] = False,
    like_series: LikeSeries = None,
    like_volume: LikeVolume = None,
    threads: Threads = None,
) -> None:
    """Write TRANSFORM as an ITK file (.h5, .tfm, .mat) or as a displacement field (.nii.gz, .nrrd, .mha)."""
    check_output(output, *files_of(transform), like)
    with readers_muted():
        forward = read_transform(transform)
        grid = target_grid(transform, like, like_series, like_volume, inverse=inverse)
    write_transform(forward.inverse() if inverse else forward, output, grid)
