"""The outcome of a batch: results.csv, and an index with the most doubtful pairs first."""

import os
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import TITLES
from napari_mmreg.io import Row, write_table
from napari_mmreg.workflows.pages import write_page
from napari_mmreg.workflows.runs.destinations import check_absent, check_folder, is_marked
from napari_mmreg.workflows.runs.run import PREVIEW, RECORD, REPORT, read_record

RESULTS, INDEX = "results.csv", "index.html"

_COMPARED = ("dice", "surface_mm", "landmark_mm", "nmi", "overlap")
_DOUBTS = {  # the figure, the sign of its bad direction, and the least spread that means anything
    "low Dice": ("dice", -1, 0.02),
    "large landmark error": ("landmark_mm", 1, 0.2),
    "low mutual information": ("nmi", -1, 0.01),
    "little overlap": ("overlap", -1, 0.05),
    "strong deformation": ("nonrigid_energy", 1, 0.02),
}
_OUTLIER = 3.0


@dataclass
class Outcome:
    """What became of one row of the table."""

    row: Row
    folder: Path
    error: str = ""
    reused: bool = False
    """Whether an earlier batch had done it."""
    figures: dict[str, float] = field(default_factory=dict)
    """`Figures.summary` after registration, the same keys with `_before`, and `seconds`."""
    warnings: tuple[str, ...] = ()
    verdict: str | None = None
    note: str = ""

    @property
    def status(self) -> Literal["ok", "failed", "not run"]:
        return "failed" if self.error else "ok" if self.figures else "not run"

    def finish(self, *, reused: bool) -> None:
        """Take the figures from the run's folder."""
        try:
            record = read_record(self.folder)
        except InputError:
            self.error = (
                f"its worker reported success, but {self.folder} holds no run; all workers must share this folder"
            )
            return
        before = {f"{key}_before": value for key, value in record.before.summary().items() if key in _COMPARED}
        self.figures = {**record.after.summary(), **before, "seconds": record.seconds}
        self.reused, self.warnings, self.verdict, self.note = reused, record.warnings, record.verdict, record.note


def doubts(outcomes: list[Outcome]) -> list[tuple[float, list[str]]]:
    """For each pair, a score and the reasons in words.

    The score is how far its worst figure lies on the bad side of the cohort's median, in robust standard deviations.
    A warning, a fold, or a figure that registration made worse counts as much as a clear outlier.
    """
    scores, reasons = np.zeros(len(outcomes)), [list[str]() for _ in outcomes]
    for words, (key, sign, least_spread) in _DOUBTS.items():
        values = sign * np.array([outcome.figures.get(key, np.nan) for outcome in outcomes])
        if np.isfinite(values).any():
            excess = values - np.nanmedian(values)
            excess /= max(1.4826 * np.nanmedian(np.abs(excess)), least_spread)
            scores = np.fmax(scores, excess)
            for index in np.flatnonzero(excess > _OUTLIER).tolist():
                reasons[index].append(f"{words} for this cohort")
    for index, outcome in enumerate(outcomes):
        figures = outcome.figures
        faults = [*outcome.warnings, *["the transform folds"] * bool(figures.get("folded_voxels"))]
        for key, sign, least_spread in _DOUBTS.values():
            if (
                key != "overlap"
                and sign * (figures.get(key, np.nan) - figures.get(f"{key}_before", np.nan)) > least_spread
            ):
                faults.append(f"{TITLES[key]} got worse")
        scores[index] += _OUTLIER * bool(faults)
        reasons[index] += faults
    return list(zip(scores.tolist(), reasons, strict=True))


def check_summary(folder: Path) -> None:
    """Refuse a folder that cannot take the summary, or has files of the user's own under its names."""
    check_folder(folder)
    marks = {RESULTS: "review_note", INDEX: "<title>Registrations of "}
    check_absent(folder / name for name, mark in marks.items() if not is_marked(folder / name, mark))


def write_summary(outcomes: list[Outcome], folder: Path) -> None:
    doubted = doubts(outcomes)
    figures = [name for key in (*TITLES, "seconds") for name in (f"{key}_before", key)]
    figures = [name for name in figures if any(name in outcome.figures for outcome in outcomes)]
    ours = [
        {
            "status": outcome.status,
            "error": outcome.error,
            "folder": outcome.folder.name if outcome.figures else "",
            **{name: outcome.figures.get(name) for name in figures},
            "doubt": round(score, 2) if outcome.figures else None,
            "warnings": " ".join(outcome.warnings),
            "verdict": outcome.verdict,
            "review_note": outcome.note,
        }
        for outcome, (score, _) in zip(outcomes, doubted, strict=True)
    ]
    theirs = [
        {f"input_{name}" if name in ours[0] else name: cell for name, cell in outcome.row.cells.items() if name}
        for outcome in outcomes
    ]
    write_table([a | b for a, b in zip(theirs, ours, strict=True)], [*theirs[0], *ours[0]], folder / RESULTS)
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    entries = [
        {
            "outcome": outcome,
            "reasons": reasons,
            "preview": quote(f"{outcome.folder.name}/{PREVIEW}"),
            "report": quote(f"{outcome.folder.name}/{REPORT}") if (outcome.folder / REPORT).exists() else "",
            "record": quote(f"{outcome.folder.name}/{RECORD}"),
            "command": join(["mmreg", "view", str(outcome.folder)]),
        }
        for outcome, (_, reasons) in sorted(
            zip(outcomes, doubted, strict=True), key=lambda pair: (not pair[0].error, not pair[0].figures, -pair[1][0])
        )
    ]
    shown = {key: TITLES[key] for key in ("dice", "landmark_mm", "nmi", "jacobian_min", "nonrigid_energy")}
    write_page("index.html", folder / INDEX, table=outcomes[0].row.table.name, entries=entries, titles=shown)
