"""Training a similarity by any method."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pkgutil import resolve_name
from typing import Any

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.parallel import Progress, job
from napari_mmreg.registration.settings import Settings
from napari_mmreg.similarity.models.model import Model

METHODS = {
    "embedding": "pairs:EMBEDDING",
    "regression": "pairs:REGRESSION",
    "hashing": "pairs:HASHING",
    "lmca": "pairs:LMCA",
    "bmm": "pairs:BMM",
    "distance": "pairs:DISTANCE",
    "organs": "organs:ORGANS",
    "histogram": "pairs:HISTOGRAM",
    "segmentation": "segmentation:SEGMENTATION",
}
"""Where in this package each method's `Method` is."""


@dataclass(frozen=True)
class Method:
    summary: str
    """One sentence for a user who is choosing."""
    settings: type[Settings]
    columns: tuple[str, ...]
    """Of its table, and the parts of each example."""
    read: Callable[[StrPath], Sequence[Any]]
    """From a table to examples."""
    fit: Callable[[Sequence[Any], Any, Callable[[Progress], None]], Model]
    """From examples, settings and a progress callback to a model. It runs inside `parallel.job`."""


def method_named(name: str) -> Method:
    if name.lower() not in METHODS:
        raise InputError(f"there is no training method called {name!r}; choose one of {', '.join(METHODS)}")
    return resolve_name(f"{__package__}.{METHODS[name.lower()]}")


def train(
    method: str,
    examples: StrPath | Sequence[Any],
    *,
    insist: bool = False,
    progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
    **settings: Any,
) -> Model:
    """Learn a similarity for two modalities.

    `examples` is a table, or (fixed, moving) pairs of aligned images or paths; for "segmentation", (image, labels,
    side) triples; for "organs", (fixed, moving, labels).
    `settings` are the fields of `method_named(method).settings`. Setting `cancel` raises `Cancelled`.
    With `insist`, the model never steps aside for `auto`.
    """
    chosen = method_named(method)
    if unknown := sorted(settings.keys() - chosen.settings.model_fields.keys()):
        raise InputError(f"{method} has no setting {unknown[0]}; it has {', '.join(chosen.settings.model_fields)}")
    checked = chosen.settings(**settings)
    with job(cancel):
        listed = chosen.read(examples) if isinstance(examples, str | PathLike) else list(examples)
        return chosen.fit(listed, checked, progress or (lambda report: None)).insisting(insist)
