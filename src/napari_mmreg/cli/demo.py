"""mmreg demo"""

import gc
from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.cli.options import Threads
from napari_mmreg.cli.terminal import progress_bar, say, show_run


def command(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the run and its report here, and open no window.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Register a generated abdomen in CT and MR: in the viewer or, with no display, into mmreg-demo/report.html."""
    if output is None:
        from napari_mmreg.viewer.launch import demo, has_display

        if has_display():
            say("Opening napari with a generated CT and MR. The first run compiles, which takes a while.")
            demo()
            return
    gc.disable()  # searching what the imports and the compiler leave would take a tenth of a first run
    try:
        _write_demo(output or Path("mmreg-demo"))
    finally:
        gc.freeze()
        gc.enable()


def _write_demo(folder: Path) -> None:
    from napari_mmreg.workflows.demo import DEMO_SHAPE, phantom_case
    from napari_mmreg.workflows.phantom import phantom
    from napari_mmreg.workflows.runs.cases import CaseFiles
    from napari_mmreg.workflows.runs.destinations import check_destination
    from napari_mmreg.workflows.runs.record import REPORT
    from napari_mmreg.workflows.runs.report import write_report
    from napari_mmreg.workflows.runs.run import run_case, save_run, with_earlier_review

    check_destination(folder, CaseFiles(), [REPORT])
    say("Generating an abdomen in CT and MR, with a known deformation between them.")
    case = phantom_case(phantom(DEMO_SHAPE))
    say("Registering. The first run compiles, which takes a while.")
    with progress_bar("preparing") as progress:
        run = with_earlier_review(run_case(case, progress=progress), folder)
    show_run(run)
    save_run(run, folder)
    write_report(run, folder / REPORT)
    say(f"Open {(folder / REPORT).absolute()} in a browser.")
