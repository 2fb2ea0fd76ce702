"""The `mmreg` command. Each subcommand is the function `command` in the module of its name."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from napari_mmreg import __version__
from napari_mmreg.errors import InputError, cause_of

COMMANDS = {
    "demo": "Register a generated CT and MR, in the viewer or into a report.",
    "view": "Open images, runs or a workspace in the viewer.",
    "register": "Align a moving image with a fixed one.",
    "apply": "Warp an image, labels or points with a transform.",
    "export": "Write a transform, or its inverse, for another tool.",
    "report": "Write a run's HTML report, with a verdict and a note.",
    "evaluate": "Score a transform, from this or another tool.",
    "batch": "Register every pair in a table.",
    "sweep": "Compare similarities over a range of smoothness.",
    "train": "Learn a similarity from aligned pairs or labelled images.",
    "segment": "Label an image with a segmentation model.",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


def _mmreg(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Multimodal medical image registration. Research software, not a medical device."""


def _say(message: str) -> None:
    from napari_mmreg.cli.terminal import say

    say(message)


def _load(name: str, *, whole_process: bool) -> Callable[..., None]:
    """Import a command. Searching the libraries for garbage, now and at exit, would take a fifth of a short run."""
    if whole_process:
        gc.disable()
    module = import_module(f"{__name__}.{name}")
    if whole_process:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
    return module.command


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with 0 on success, 1 on failure, 2 on misuse and 130 if interrupted."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    windowed = words[:1] in (["view"], ["demo"])
    if arguments is None and words[:1] in (["demo"], ["register"]):
        import_module("napari_mmreg.workflows.first_run").share_compiling()
    app = typer.Typer(
        callback=_mmreg,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for name, summary in COMMANDS.items():
        # Only the chosen command is imported, so that the list of them appears at once.
        command = _load(name, whole_process=arguments is None and not windowed) if words[:1] == [name] else lambda: None
        app.command(name, short_help=summary)(command)
    # Being terminated unwinds the stack as Ctrl-C does, which removes half-written files. Qt's loop would swallow that.
    earlier = signal.signal(signal.SIGTERM, signal.SIG_DFL if windowed else signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: _say(f"warning: {message}")  # type: ignore[assignment]
            app(words, "mmreg")
    except (InputError, OSError, MemoryError) as error:
        _say(f"error: {cause_of(error)}")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, earlier)
