"""mmreg batch"""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mmreg.cli.options import (
    UNRELIABLE,
    OutputFolder,
    SimilarityOption,
    Strict,
    Swapped,
    Threads,
    fields_as_options,
)
from napari_mmreg.cli.terminal import progress_bar, say
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.workflows.cohorts.batch import batch
from napari_mmreg.workflows.cohorts.summary import INDEX


@fields_as_options(RegistrationSettings)
def command(
    table: Annotated[Path, typer.Argument(help="A CSV file with the columns fixed and moving.")],
    output: OutputFolder,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A running Dask scheduler whose workers see the same files.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Pairs at once on this machine; by default, what cores and memory allow.")
    ] = None,
    similarity: SimilarityOption = "auto",
    swapped: Swapped = None,
    strict: Strict = False,
    threads: Threads = None,
    **settings: Any,
) -> None:
    """Register every pair in TABLE. Writes a run and a report for each, results.csv and index.html.

    A rerun does what is left. Optional columns are id, situation, and the file options of `mmreg register`, such as
    fixed_mask and moving_labels.
    """
    with progress_bar("starting", log=True) as progress:
        outcomes = batch(
            table,
            output,
            similarity=similarity,
            swapped=swapped,
            scheduler=scheduler,
            workers=workers,
            threads=threads,
            progress=progress,
            **settings,
        )
    failed, reused = [outcome for outcome in outcomes if outcome.error], sum(outcome.reused for outcome in outcomes)
    for outcome in failed:
        say(f"error: line {outcome.row.line}: {outcome.error}")
    for outcome in (outcome for outcome in outcomes if outcome.by_hand):
        say(f"note: line {outcome.row.line} keeps a run that no batch made; to redo it, delete {outcome.folder}")
    doubted = [outcome for outcome in outcomes if outcome.status == "ok" and not outcome.reliable]
    for outcome in doubted:
        say(f"warning: line {outcome.row.line} is not reliable: {' '.join(outcome.warnings)}")
    done = len(outcomes) - len(failed) - reused
    counts = f"{done} registered, {reused} up to date, {len(failed)} failed, {len(doubted)} not reliable"
    say(f"{counts}; see {output / INDEX}")
    if failed:
        raise typer.Exit(1)
    if strict and doubted:
        raise typer.Exit(UNRELIABLE)
