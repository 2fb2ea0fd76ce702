"""mmreg report"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.cli.options import Threads, check_output
from napari_mmreg.cli.terminal import readers_muted, say
from napari_mmreg.errors import InputError
from napari_mmreg.workflows.runs.report import write_report
from napari_mmreg.workflows.runs.run import REPORT, load_run, save_review


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, DIR/report.html.")] = None,
    accept: Annotated[bool | None, typer.Option("--accept/--reject", help="Store your verdict in the run.")] = None,
    note: Annotated[str | None, typer.Option(help="Store this note in the run.")] = None,
    threads: Threads = None,
) -> None:
    """Write one self-contained HTML page with a run's pictures, figures, settings and review."""
    output = output or folder / REPORT
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} is no name for a web page; end it with .html")
    check_output(output)
    with readers_muted():
        run = load_run(folder)
    if accept is not None:
        run = replace(run, verdict="accepted" if accept else "rejected")
    if note is not None:
        run = replace(run, note=note)
    write_report(run, output)
    if accept is not None or note is not None:
        save_review(folder, run.verdict, run.note)
    say(f"Wrote {output}")
