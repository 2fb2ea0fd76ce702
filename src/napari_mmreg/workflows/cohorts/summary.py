"""A batch's results.csv, with whatever the user added to it, and its index with the most doubtful pairs first."""

import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from napari_mmreg.errors import InputError, cause_of
from napari_mmreg.evaluation import TITLES
from napari_mmreg.files import locked
from napari_mmreg.io import Row, write_table
from napari_mmreg.io.tables import column_name, find_rows, read_text
from napari_mmreg.registration import SITUATIONS
from napari_mmreg.workflows.cohorts.outcomes import Outcome, folder_names, most_doubtful_first
from napari_mmreg.workflows.pages import write_page
from napari_mmreg.workflows.runs.destinations import check_absent, check_folder, is_marked
from napari_mmreg.workflows.runs.record import PREVIEW, RECORD, REPORT, parse

RESULTS, INDEX = "results.csv", "index.html"
MARKS = {RESULTS: "review_note", INDEX: "<title>Registrations of "}

_FIGURES = [name for key in (*TITLES, "seconds") for name in (f"{key}_before", key)]
_STATE = ("status", "error", "folder", "table_line", "reliable", "warnings", "situation_used")
_REVIEW = ("score", "doubt", "run_notes", "no_check", "verdict", "review_note", "accuracy_level", "reviewed_by")
_OURS = {column_name(name): name for name in (*_STATE, *_FIGURES, *_REVIEW)}
_REMOVED = "removed"
_SHOWN = ("dice", "landmark_mm", "nmi", "jacobian_min", "jacobian_max")


def check_summary(folder: Path) -> None:
    """Refuse a folder that cannot take the summary, or has files of the user's own under its names."""
    check_folder(folder)
    check_absent(folder / name for name, mark in MARKS.items() if not is_marked(folder / name, mark))
    _earlier_rows(folder)


def _earlier_rows(folder: Path) -> dict[str, Row]:
    """The rows of results.csv, by the name of each one's folder."""
    path = folder / RESULTS
    if not path.is_file():
        return {}
    rows = find_rows(path, read_text(path), ("status", "folder"))
    if rows is None:
        raise InputError(f"{path} has lost its column 'status' or 'folder'; put it back, or move the file")
    # Without the apostrophe that keeps a cell from being a formula.
    plain = [replace(row, cells={name: cell.removeprefix("'") for name, cell in row.cells.items()}) for row in rows]
    found: dict[str, Row] = {}
    for row, name in zip(plain, folder_names(plain), strict=True):
        name = row.cells["folder"] or name
        found[name if name not in found else f"{name}/{row.line}"] = row
    return found


def read_outcomes(folder: Path) -> list[Outcome]:
    """What a batch left in a folder, in the order of results.csv."""
    outcomes = []
    for name, row in _earlier_rows(folder).items():
        if row.cells["status"] not in ("ok", "failed", "not run") or Path(name).name != name:
            continue
        line = row.cells.get("table_line", "")
        cells = {name: cell for name, cell in row.cells.items() if name in ("id", "fixed", "moving")}
        outcome = Outcome(Row(row.table, int(line) if line.isdecimal() else 0, cells), folder / name)
        outcome.error = row.cells.get("error", "")
        if row.cells["status"] == "ok":
            try:
                outcome.record = parse(outcome.folder)
            except InputError as error:
                outcome.error = cause_of(error)
        outcomes.append(outcome)
    return outcomes


def _cells(outcome: Outcome) -> dict[str, Any]:
    cells: dict[str, Any] = {"status": outcome.status, "error": outcome.error, "table_line": outcome.row.line or None}
    if (record := outcome.record) is None:
        return cells
    return cells | {
        "folder": outcome.folder.name,
        "reliable": str(record.reliable),
        "warnings": " ".join(record.warnings),
        "situation_used": record.situation,
        **outcome.figures,
        "score": record.score,
        "doubt": round(outcome.doubt, 3),
        "run_notes": " ".join(record.notes),
        "no_check": " ".join(caveat.removeprefix("* ") for caveat in record.after.caveats()),
        "verdict": record.verdict,
        "review_note": record.note,
        "accuracy_level": record.assessment.level,
        "reviewed_by": record.assessment.reviewer,
    }


def _others(row: Row) -> dict[tuple[str, int], str]:
    """The cells of an earlier row that are not ours, each by its heading and how many such headings came before."""
    cells, seen = {}, Counter[str]()
    for heading, cell in row.written:
        if seen[heading] or heading not in _OURS.values():
            cells[heading, seen[heading]] = cell
        seen[heading] += 1
    return cells


def _write_results(outcomes: Sequence[Outcome], folder: Path) -> None:
    earlier = _earlier_rows(folder)
    rows: list[dict[tuple[str, int], Any]] = []
    given: dict[str, str] = {}
    for outcome in outcomes:
        given = {f"input_{name}" if name in _OURS else name: cell for name, cell in outcome.row.cells.items() if name}
        kept = _others(earlier.pop(outcome.folder.name)) if outcome.folder.name in earlier else {}
        rows.append(kept | {(name, 0): cell for name, cell in (given | _cells(outcome)).items()})
    for row in earlier.values():  # which have left the table, or which the user added
        kept = _others(row)
        if any(cell for (heading, _), cell in kept.items() if heading not in given):
            status = row.cells["status"] and _REMOVED
            rows.append(kept | {("status", 0): status, ("folder", 0): row.cells["folder"]})
    figures = [name for name in _FIGURES if any((name, 0) in row for row in rows)]
    ours = [(name, 0) for name in (*_STATE, *figures, *_REVIEW)]
    theirs = [key for key in dict.fromkeys(key for row in rows for key in row) if key not in ours]
    columns = [*theirs, *ours]
    write_table(rows, columns, folder / RESULTS, headings=[heading for heading, _ in columns])


def _write_index(outcomes: Sequence[Outcome], folder: Path) -> None:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    entries = [
        {
            "outcome": outcome,
            "preview": quote(f"{outcome.folder.name}/{PREVIEW}"),
            "report": quote(f"{outcome.folder.name}/{REPORT}") if (outcome.folder / REPORT).exists() else "",
            "record": quote(f"{outcome.folder.name}/{RECORD}"),
            "command": join(["mmreg", "view", str(outcome.folder)]),
        }
        for outcome in most_doubtful_first(outcomes)
    ]
    write_page(
        "index.html",
        folder / INDEX,
        name=folder.name,
        entries=entries,
        doubted=sum(outcome.status == "ok" and not outcome.reliable for outcome in outcomes),
        reviewed=sum(bool(outcome.verdict) for outcome in outcomes),
        titles={key: TITLES[key] for key in _SHOWN},
        situations=SITUATIONS,
    )


def write_summary(outcomes: Sequence[Outcome] | None, folder: Path) -> None:
    """Write results.csv and the index, with the runs' reviews as they are now. With None, for the rows they have."""
    with locked(folder):
        for outcome in outcomes or ():
            with suppress(InputError):  # it may have been reviewed while the batch ran
                outcome.record = outcome.record and parse(outcome.folder)
        outcomes = read_outcomes(folder) if outcomes is None else outcomes
        _write_results(outcomes, folder)
        if not (folder / INDEX).exists() or is_marked(folder / INDEX, MARKS[INDEX]):
            _write_index(outcomes, folder)
