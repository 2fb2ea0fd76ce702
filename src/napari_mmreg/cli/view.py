"""mmreg view"""

from pathlib import Path
from typing import Annotated

import typer

from napari_mmreg.cli.options import Threads
from napari_mmreg.errors import InputError


def command(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Images, DICOM folders, runs, a batch or a workspace.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Open napari with the plugin's widgets. Of several images, the first is the reference."""
    from napari_mmreg.viewer.launch import has_display, view

    for path in paths or []:
        if not path.exists():
            raise InputError(f"{path} does not exist; check its name and folder")
    if not has_display():
        raise InputError(
            "the viewer needs a display and a Qt binding (pip install PyQt6); without them, use `mmreg report`"
        )
    view(paths or [])
