"""Writing self-contained HTML pages, in which all text is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from napari_mmreg.evaluation.figures import figure_text
from napari_mmreg.files import StrPath, atomic


def write_page(template: str, path: StrPath, **values: Any) -> None:
    pages = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["figure"] = figure_text
    with atomic(path) as scratch:
        scratch.write_text(pages.get_template(template).render(values), encoding="utf-8", errors="replace")
