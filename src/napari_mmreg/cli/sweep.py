"""mmreg sweep"""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mmreg.cli.options import OutputFolder, Threads, check_output, fields_as_options
from napari_mmreg.cli.terminal import progress_bar, say, show_table
from napari_mmreg.errors import InputError
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.workflows.cohorts.curves import NO_CHECK, PLOT, TABLE, curves, is_no_check, measured, write_sweep
from napari_mmreg.workflows.cohorts.sweep import MEASURES, SMOOTHNESS, sweep


@fields_as_options(RegistrationSettings)
def command(
    table: Annotated[Path, typer.Argument(help="As for `mmreg batch`, with an optional column reference.")],
    output: OutputFolder,
    similarity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|MODEL", help="Names, model files or unimodal, with commas. By default auto,nmi,mind."
        ),
    ] = None,
    smoothness: Annotated[str, typer.Option(help="The values to try, with commas.")] = ",".join(map(str, SMOOTHNESS)),
    threads: Threads = None,
    **settings: Any,
) -> None:
    """Plot accuracy against harmonic energy for several similarities. Writes sweep.png and sweep.csv.

    A pair with no labels, check points or reference is taken to be aligned, and is given a known deformation.
    """
    try:
        values = [float(value) for value in smoothness.split(",")]
    except ValueError:
        raise InputError(f"--smoothness {smoothness} is not a list of numbers; write it as 0.3,1,3") from None
    names = [
        name
        for text in similarity or ["auto,nmi,mind"]
        for name in ([text] if Path(text).exists() else text.split(","))
    ]
    check_output(output / TABLE, table)
    with progress_bar("starting", log=True) as progress:
        points = sweep(table, names, values, progress=progress, **settings)
    write_sweep(points, output)
    for measure in measured(points):
        rows = [
            (name + "*" * is_no_check(points, name, measure), f"{value:g}", *figures)
            for name, curve in curves(points, measure).items()
            for value, *figures in zip(curve.smoothness, curve.energy, curve.mean, curve.low, curve.high, strict=True)
        ]
        show_table(["", "Smoothness", "Energy", MEASURES[measure], "Least", "Most"], rows)
    if any(point.no_check for point in points):
        typer.echo(NO_CHECK)
    if synthetic := {point.pair for point in points if point.synthetic}:
        say(f"Pairs taken to be aligned, and given a known deformation: {len(synthetic)}.")
    say(f"Wrote {output / PLOT}")
