"""mmreg train"""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field, create_model

from napari_mmreg.cli.options import Threads, check_output, fields_as_options
from napari_mmreg.cli.terminal import progress_bar, say, show_table, warn
from napari_mmreg.errors import InputError
from napari_mmreg.similarity.models.model import SUFFIX
from napari_mmreg.similarity.models.verdict import comparison, doubts
from napari_mmreg.workflows.training.methods import METHODS, method_named, train


def _every_setting() -> Any:
    """The fields of all methods. They default to None, so that each method keeps its own defaults."""
    fields: dict[str, Any] = {}
    for name in METHODS:
        for key, field in method_named(name).settings.model_fields.items():
            users = [other for other in METHODS if key in method_named(other).settings.model_fields]
            scope = f" For {', '.join(users)}." if len(users) < len(METHODS) - 1 else ""
            fields.setdefault(key, (field.annotation, Field(None, description=f"{field.description}{scope}")))
    return create_model("EverySetting", **fields)


@fields_as_options(_every_setting())
def command(
    method: Annotated[str, typer.Argument(help=f"One of {', '.join(METHODS)}.")],
    table: Annotated[
        Path,
        typer.Argument(
            help="CSV with the columns fixed,moving; for organs also labels; for segmentation image,labels,side."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help=f"The model file to write, usually {SUFFIX}.")],
    insist: Annotated[bool, typer.Option("--insist", help="Never let the model step aside for auto.")] = False,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Learn a similarity from the examples in TABLE. Use it with `mmreg register --similarity MODEL`."""
    check_output(output, table)
    if output.exists() and output.suffix != SUFFIX:
        raise InputError(f"{output} exists and is not a {SUFFIX} file; choose another output")
    given = {key: value for key, value in options.items() if value is not None}
    with progress_bar("reading the examples") as progress:
        examples = method_named(method).read(table)
        model = train(method, examples, insist=insist, progress=progress, **given)
    model.save(output)
    show_table(["Validation", ""], [*model.info.scores.items(), ("Stored smoothness", model.info.smoothness)])
    say(f"Measured on {model.info.validated_on}. {comparison(model.info)}".strip())
    warn(doubts(model, examples))
    say(f"Saved {output}")
