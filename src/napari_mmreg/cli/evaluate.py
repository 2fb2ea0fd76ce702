"""mmreg evaluate"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mmreg.cli.options import UNRELIABLE, Strict, Threads, check_output, fields_as_options
from napari_mmreg.cli.targets import files_of
from napari_mmreg.cli.terminal import (
    readers_muted,
    say,
    show_figures,
    show_residuals,
    show_structures,
    show_verdict,
    warn,
)
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures
from napari_mmreg.files import atomic
from napari_mmreg.registration.settings import Situation
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.record import rules_of
from napari_mmreg.workflows.runs.scoring import Score, score_files

_GUIDES = [name for name in CaseFiles.model_fields if name.endswith(("initial", "landmarks", "outlines"))]


@fields_as_options(CaseFiles, skip=_GUIDES)
def command(
    transforms: Annotated[
        list[Path],
        typer.Argument(help="A run's folder, or ITK transforms or fields in the order that a fixed point meets them."),
    ],
    fixed: Annotated[Path | None, typer.Option(help="The fixed image, on whose grid the Jacobian is measured.")] = None,
    moving: Annotated[
        Path | None, typer.Option(help="The moving image, for the verdict and the mutual information.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="Measure the Jacobian only where this is not 0.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write all figures to this JSON file.")
    ] = None,
    situation: Annotated[
        Situation | None, typer.Option(help="How the scans can differ, which says what deformation is plausible.")
    ] = None,
    strict: Strict = False,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Judge a fixed-to-moving transform, and score it by Dice, surface distance, landmark error and Jacobian."""
    files = CaseFiles(fixed=fixed, moving=moving, **options)
    if output is not None:
        if output.suffix.lower() != ".json":
            raise InputError(f"{output} is no name for a JSON file; end it with .json")
        check_output(output, *(file for path in transforms for file in files_of(path)), *files.paths().values())
    notes: list[str] = []
    with readers_muted(), rules_of(transforms[0], mask, *files.paths().values()):
        score = score_files(transforms, files, mask, situation, notes.append)
    if strict and score.verdict is None:
        raise InputError("--strict needs a verdict, which needs both images; give --fixed and --moving")
    show_structures(score.structures, score.after, score.ndim)
    show_residuals(score.point_names, score.after.landmark_mm, "Check points" + score.after.mark("landmark_mm"))
    show_figures(score.before, score.after)
    warn(notes)
    if score.verdict:
        show_verdict(score.verdict.reasons)
    else:
        say("For a verdict, give both images with --fixed and --moving.")
    if output is not None:
        with atomic(output) as scratch:
            scratch.write_text(json.dumps(_as_json(score), indent=2))
    if strict and score.verdict and not score.verdict.reliable:
        raise typer.Exit(UNRELIABLE)


def _as_json(score: Score) -> dict[str, Any]:
    verdict = score.verdict
    return {
        "version": 1,
        "reliable": verdict and verdict.reliable,
        "warnings": verdict.reasons if verdict else [],
        "score": verdict and verdict.score,
        "no_check": score.after.guided,
        "before": _plain(score.before),
        "after": _plain(score.after),
        "structures": [asdict(structure) for structure in score.structures],
    }


def _plain(figures: Figures) -> dict[str, Any]:
    labels = {
        label: {"name": name, "dice": figures.dice[label], "surface_mm": figures.surface_mm.get(label)}
        for label, name in figures.names.items()
    }
    return {**figures.summary(), "labels": labels, "landmark_errors_mm": figures.landmark_mm}
