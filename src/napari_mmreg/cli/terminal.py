"""What commands show. Results go to standard output; progress, warnings and errors go to standard error."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from napari_mmreg.evaluation import COLUMNS, Structure, landmark_errors, structures
from napari_mmreg.evaluation.figures import TITLES, Figures, figure_text
from napari_mmreg.evaluation.structures import column_title, structure_text
from napari_mmreg.parallel import Progress
from napari_mmreg.workflows.guides import point_names
from napari_mmreg.workflows.runs.facts import verdict_text

if TYPE_CHECKING:
    from napari_mmreg.workflows.runs.run import Run

_MOST_POINTS = 12


def _printable(text: str) -> str:
    """One line with no control characters, whatever a file's name or header holds."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def say(message: str) -> None:
    typer.echo(_printable(message), err=True)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        say(f"warning: {message}")


@contextmanager
def progress_bar(first_stage: str, *, log: bool = False) -> Iterator[Callable[[Progress], None]]:
    """Yield a progress callback. On a terminal it draws a bar, which vanishes at the end.

    Elsewhere it is silent or, with `log`, prints each report's stage.
    """
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda report: say(report.stage) if log else None
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(first_stage, total=1)
        yield lambda report: bar.update(task, description=_printable(report.stage), completed=report.fraction)


@contextmanager
def readers_muted() -> Iterator[None]:
    """ITK, HDF5 and the codecs print many lines about a damaged file, which would bury the one that matters."""
    sys.stderr.flush()
    kept, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(null)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    """Print a table whose first column is text."""
    columns = Column(header[0], no_wrap=True), *(Column(name, justify="right", overflow="fold") for name in header[1:])
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for row in rows:
        table.add_row(*(_printable(cell) if isinstance(cell, str) else figure_text(cell) for cell in row))
    Console(markup=False, highlight=False, emoji=False).print(table, "")


def show_figures(before: Figures, after: Figures) -> None:
    earlier = before.summary()
    rows = [(TITLES[key] + after.mark(key), earlier.get(key), value) for key, value in after.summary().items()]
    show_table(["", "Before", "After"], rows)
    for caveat in after.caveats():
        typer.echo(caveat)


def show_structures(found: Sequence[Structure], after: Figures, ndim: int) -> None:
    """Print those columns that some structure has."""
    keys = [key for key in COLUMNS if any(getattr(structure, key) is not None for structure in found)]
    if found:
        rows = [
            (structure.name, *(structure_text(getattr(structure, key), key) for key in keys)) for structure in found
        ]
        show_table(["", *(column_title(key, ndim).replace(" distance", "") + after.mark(key) for key in keys)], rows)


def show_residuals(names: Sequence[str], residuals_mm: Sequence[float], title: str) -> None:
    """Print how far apart each pair of points ends or, of many, the worst."""
    rows = list(zip(point_names(names, len(residuals_mm)), residuals_mm, strict=True))
    if len(rows) > _MOST_POINTS:
        title = f"{title}, the worst {_MOST_POINTS} of {len(rows)}"
        rows = sorted(rows, key=lambda row: -row[1])[:_MOST_POINTS]
    if rows:
        show_table([title, "Residual (mm)"], rows)


def show_verdict(reasons: Sequence[str]) -> None:
    typer.echo(f"Verdict: {verdict_text(reasons)}")
    warn(reasons)


def show_run(run: "Run") -> None:
    """Print a run's figures, its situation and its verdict."""
    case, result = run.case, run.result
    show_structures(structures(result.transform, None, case.moving_labels), run.after, case.fixed.ndim)
    if case.fixed_landmarks is not None and case.moving_landmarks is not None:
        residuals_mm = landmark_errors(result.transform, case.fixed_landmarks, case.moving_landmarks)
        show_residuals(case.landmark_names, residuals_mm.tolist(), "Landmarks, which guided the run")
    show_figures(run.before, run.after)
    if result.situation:
        typer.echo(_printable(f"Situation: {result.situation}. {result.reason}"))
    for note in result.notes:
        say(f"note: {note}")
    show_verdict(result.warnings)
