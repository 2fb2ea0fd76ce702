"""Writing self-contained HTML pages, in which all text is escaped."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_mmreg.evaluation.figures import figure_text
from napari_mmreg.evaluation.structures import structure_text
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.workflows.runs.facts import verdict_text


@cache
def _pages() -> Environment:
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters |= {"figure": figure_text, "structure_figure": structure_text, "verdict": verdict_text}
    return pages


def render(template: str, /, **values: Any) -> str:
    return _pages().get_template(template).render(values)


def write_page(template: str, path: StrPath, /, **values: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(render(template, **values), encoding="utf-8", errors="replace")
