"""mmreg register"""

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
    split_fields,
)
from napari_mmreg.cli.terminal import progress_bar, readers_muted, say, show_run
from napari_mmreg.registration import RegistrationSettings
from napari_mmreg.warping import looks_like_labels
from napari_mmreg.workflows.runs.cases import CaseFiles, similarity_from
from napari_mmreg.workflows.runs.destinations import check_destination
from napari_mmreg.workflows.runs.run import run_case, save_run, with_earlier_review


@fields_as_options(CaseFiles)
@fields_as_options(RegistrationSettings)
def command(
    fixed: Annotated[Path, typer.Argument(help="The image that stays put: a file or a DICOM folder.")],
    moving: Annotated[Path, typer.Argument(help="The image that is warped.")],
    output: OutputFolder,
    similarity: SimilarityOption = "auto",
    swapped: Swapped = None,
    strict: Strict = False,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Align MOVING with FIXED. Writes transform.h5 (ITK, fixed to moving), warped.nii.gz and run.json."""
    settings = split_fields(RegistrationSettings, options)
    RegistrationSettings(**settings)  # so that a bad one is refused before the images are read
    files = CaseFiles(fixed=fixed, moving=moving, **split_fields(CaseFiles, options))
    chosen = similarity_from(similarity, swapped)
    check_destination(output, files)
    with readers_muted():
        case = files.load()
    with progress_bar("preparing (the first run compiles, which takes a while)") as progress:
        run = run_case(case, similarity=chosen, progress=progress, **settings)
        save_run(with_earlier_review(run, output), output)
    show_run(run)
    if looks_like_labels(case.moving):
        say(
            f"{case.moving.name} looks like labels, so its ids were kept. To interpolate it, use `mmreg apply --image`."
        )
    say(f"Registered in {run.result.seconds:.1f} s, and saved in {output}")
    if strict and not run.result.reliable:
        raise typer.Exit(UNRELIABLE)
