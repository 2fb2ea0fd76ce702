"""Options that commands share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from pydantic import BaseModel

from napari_mmreg.errors import InputError
from napari_mmreg.parallel import set_threads
from napari_mmreg.workflows.runs.destinations import check_folder

Command = TypeVar("Command", bound=Callable[..., None])


def _use_threads(count: int | None) -> int | None:
    set_threads(count)
    return count


Threads = Annotated[
    int | None, typer.Option(callback=_use_threads, help="How many threads to use; by default, one for each core.")
]
"""A command's `threads: Threads = None` takes effect by being declared."""
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write; its suffix gives the format.")]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
SimilarityOption = Annotated[
    str, typer.Option(metavar="NAME|MODEL", help="auto suits any modalities. Or a name such as nmi, or a model file.")
]
Swapped = Annotated[
    bool | None,
    typer.Option(
        "--swap-sides/--keep-sides",
        help="Whether fixed and moving are the other way round than in the model's training. By default it can tell.",
    ),
]


Strict = Annotated[bool, typer.Option("--strict", help="Exit with 3 if a result is not reliable. It is still saved.")]
UNRELIABLE = 3


def fields_as_options(model: type[BaseModel], skip: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command an option for each field of `model` that it does not declare itself; they arrive in its **kwargs.

    Tuples are typed with commas, and left for the model to split.
    """

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [part for part in signature.parameters.values() if part.kind != part.VAR_KEYWORD]
        for name, field in model.model_fields.items():
            if name not in signature.parameters and name not in skip:
                kind, default = _plain(field.annotation), field.default
                if isinstance(default, tuple):
                    default = ",".join(map(str, default))
                annotation = Annotated[kind, typer.Option(help=field.description)]  # type: ignore[valid-type]
                parameters.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
                )
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {part.name: part.annotation for part in parameters}
        return command

    return extend


def _plain(annotation: Any) -> Any:
    """The type without None and without pydantic's constraints, which the model checks itself."""
    if get_origin(annotation) is tuple:
        return str
    if get_origin(annotation) in (Literal, None):
        return annotation
    return _plain(next(part for part in get_args(annotation) if part is not type(None)))


def split_fields(model: type[BaseModel], options: dict[str, Any]) -> dict[str, Any]:
    """Those options that are fields of `model`."""
    return {name: value for name, value in options.items() if name in model.model_fields}


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, a file that could not be written or must not be replaced."""
    if output.is_dir():
        raise InputError(f"{output} is a folder; name the file to write")
    check_folder(output.parent)
    if any(path is not None and path.exists() and output.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input, and would be replaced; choose another output")
