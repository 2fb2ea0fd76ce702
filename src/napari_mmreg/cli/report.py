"""mmreg report"""

import datetime
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mmreg.cli.options import Threads, check_output
from napari_mmreg.cli.terminal import readers_muted, say
from napari_mmreg.errors import InputError
from napari_mmreg.workflows.cohorts.review import record_review
from napari_mmreg.workflows.runs.destinations import MARKS, check_absent, is_marked
from napari_mmreg.workflows.runs.facts import LEVELS, Assessment, Tolerances
from napari_mmreg.workflows.runs.record import REPORT
from napari_mmreg.workflows.runs.report import write_report
from napari_mmreg.workflows.runs.run import load_run

_LEVELS = "; ".join(f"{level}: {words.lower()}" for level, words in LEVELS.items())


def _tolerance(name: str) -> Any:
    return typer.Option(help=Tolerances.model_fields[name].description)


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, DIR/report.html.")] = None,
    accept: Annotated[bool | None, typer.Option("--accept/--reject", help="Your verdict.")] = None,
    note: Annotated[str | None, typer.Option(help="Your note.")] = None,
    reviewer: Annotated[str | None, typer.Option(help="Your name.")] = None,
    level: Annotated[int | None, typer.Option(min=0, max=4, help=f"The accuracy level. {_LEVELS}.")] = None,
    fixed_name: Annotated[str | None, typer.Option(help="What to call the fixed scan, in place of its file.")] = None,
    moving_name: Annotated[str | None, typer.Option(help="What to call the moving scan.")] = None,
    tolerance_mm: Annotated[float | None, _tolerance("distance_mm")] = None,
    tolerance_dice: Annotated[float | None, _tolerance("dice")] = None,
    tolerance_percent: Annotated[float | None, _tolerance("volume_percent")] = None,
    threads: Threads = None,
) -> None:
    """Write one self-contained HTML page with a run's verdict, review, figures and pictures.

    What the options say is stored in the run, and holds for later reports too.
    """
    if output is None and not is_marked(folder / REPORT, MARKS[REPORT]):
        check_absent([folder / REPORT])
    output = output or folder / REPORT
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} is no name for a web page; end it with .html")
    check_output(output)
    with readers_muted():
        saved = load_run(folder)
    earlier = saved.assessment
    limits = _given(distance_mm=tolerance_mm, dice=tolerance_dice, volume_percent=tolerance_percent)
    changes = _given(
        reviewer=reviewer,
        level=level,
        date=None if accept is None else datetime.date.today(),
        names=[old if new is None else new for old, new in zip(earlier.names, (fixed_name, moving_name), strict=True)],
        tolerances=Tolerances(**dict(earlier.tolerances) | limits),
    )
    verdict = None if accept is None else "accepted" if accept else "rejected"
    run = replace(saved, assessment=Assessment(**dict(earlier) | changes), **_given(verdict=verdict, note=note))
    write_report(run, output)
    if (run.verdict, run.note, run.assessment) != (saved.verdict, saved.note, earlier):
        record_review(folder, run.verdict, run.note, run.assessment, of=run.result.transform)
    say(f"Wrote {output}")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
