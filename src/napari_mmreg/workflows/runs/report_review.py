"""The reviewer's parts of a report, which can be renewed without the images."""

import re
from pathlib import Path
from typing import Protocol

from markupsafe import Markup

from napari_mmreg.files import atomic, locked
from napari_mmreg.workflows.pages import render
from napari_mmreg.workflows.runs.destinations import MARKS, is_marked
from napari_mmreg.workflows.runs.facts import LEVELS, Assessment, Decision
from napari_mmreg.workflows.runs.record import REPORT

_PARTS = ("review", "snapshots")


class Reviewed(Protocol):
    @property
    def verdict(self) -> Decision | None: ...
    @property
    def note(self) -> str: ...
    @property
    def assessment(self) -> Assessment: ...


def review_parts(run: Reviewed) -> dict[str, Markup]:
    """Each part as HTML between two comments, which no user's text can imitate, as that is escaped."""
    return {
        part: Markup(f"<!--{part}-->{render(f'{part}.html', run=run, levels=LEVELS)}<!--/{part}-->") for part in _PARTS
    }


def update_review(folder: Path, run: Reviewed) -> None:
    """Bring the review in a run's own report up to date, if it has one."""
    path = folder / REPORT
    with locked(folder):
        if not is_marked(path, MARKS[REPORT]):
            return
        page, parts = path.read_text(encoding="utf-8"), review_parts(run)
        page = re.sub(rf"<!--({'|'.join(_PARTS)})-->.*?<!--/\1-->", lambda found: parts[found[1]], page, flags=re.S)
        # Version 0.2.0 wrote the review as the first box, with no comments around it.
        if "<!--review-->" not in page:
            page = re.sub(r'<div class="box .*?</div>', lambda _: parts["review"], page, count=1, flags=re.S)
        with atomic(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
