"""What commands show. Results go to standard output; progress, warnings and errors go to standard error."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from napari_mmreg.evaluation.figures import TITLES, Figures, figure_text
from napari_mmreg.parallel import Progress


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
    table = Table(header[0], *(Column(name, justify="right") for name in header[1:]), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(_printable(cell) if isinstance(cell, str) else figure_text(cell) for cell in row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def show_figures(before: Figures, after: Figures) -> None:
    earlier = before.summary()
    show_table(
        ["", "Before", "After"], [(TITLES[key], earlier.get(key), value) for key, value in after.summary().items()]
    )
