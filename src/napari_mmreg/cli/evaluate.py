"""mmreg evaluate"""

import json
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mmreg.cli.options import Threads, check_output, fields_as_options
from napari_mmreg.cli.targets import files_of
from napari_mmreg.cli.terminal import readers_muted, show_figures, show_table, warn
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures
from napari_mmreg.files import atomic
from napari_mmreg.geometry import Transform
from napari_mmreg.io import read_transform
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.run import is_run, read_record
from napari_mmreg.workflows.runs.scoring import score_files


@fields_as_options(CaseFiles, skip=("fixed_mask", "moving_mask", "initial", "fixed_landmarks", "moving_landmarks"))
def command(
    transforms: Annotated[
        list[Path],
        typer.Argument(help="A run's folder, or ITK transforms or fields in the order that a fixed point meets them."),
    ],
    fixed: Annotated[Path | None, typer.Option(help="The fixed image, on whose grid the Jacobian is measured.")] = None,
    moving: Annotated[Path | None, typer.Option(help="The moving image, for the mutual information.")] = None,
    mask: Annotated[Path | None, typer.Option(help="Measure the Jacobian only where this is not 0.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write all figures to this JSON file.")
    ] = None,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Score a fixed-to-moving transform by Dice, surface distance, landmark error, Jacobian and harmonic energy."""
    given = {name: value for name, value in {"fixed": fixed, "moving": moving, **options}.items() if value is not None}
    files = _own_files(transforms[0], given).model_copy(update=given)
    if output is not None:
        if output.suffix.lower() != ".json":
            raise InputError(f"{output} is no name for a JSON file; end it with .json")
        check_output(output, *(file for path in transforms for file in files_of(path)), *files.paths().values())
    notes: list[str] = []
    with readers_muted():
        before, after = score_files(reduce(Transform.then, map(read_transform, transforms)), files, mask, notes.append)
    if after.dice:
        rows = [
            (name, before.dice[label], after.dice[label], before.surface_mm.get(label), after.surface_mm.get(label))
            for label, name in after.names.items()
        ]
        show_table(["", "Dice before", "after", "95% surface (mm) before", "after"], rows)
    show_figures(before, after)
    warn(notes)
    if output is not None:
        with atomic(output) as scratch:
            scratch.write_text(json.dumps({"version": 1, "before": _plain(before), "after": _plain(after)}, indent=2))


def _own_files(transform: Path, given: dict[str, Any]) -> CaseFiles:
    """Those files of a run that still count beside the `given` ones."""
    if not is_run(transform):
        return CaseFiles()
    files = read_record(transform).files
    dropped = [f"{side}_{choice}" for side in ("fixed", "moving") if side in given for choice in ("series", "volume")]
    labels = ["fixed_labels", "moving_labels"]
    if not all(given.get(name) or getattr(files, name) for name in labels):  # a run may have had labels only to warp
        dropped += labels
    return files.model_copy(update=dict.fromkeys(dropped))


def _plain(figures: Figures) -> dict[str, Any]:
    labels = {
        label: {"name": name, "dice": figures.dice[label], "surface_mm": figures.surface_mm.get(label)}
        for label, name in figures.names.items()
    }
    return {**figures.summary(), "labels": labels, "landmark_errors_mm": figures.landmark_mm}
