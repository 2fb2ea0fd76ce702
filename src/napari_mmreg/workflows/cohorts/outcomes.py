"""What became of each row of a batch."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from napari_mmreg.io import Row
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.record import Record

COMPARED = ("dice", "surface_mm", "landmark_mm", "nmi", "overlap")
"""The figures that are also given before registration."""

_UNRELIABLE = 3.0  # more than any two scores differ by


@dataclass
class Outcome:
    """What became of one row of the table."""

    row: Row
    folder: Path
    error: str = ""
    reused: bool = False
    """Whether an earlier batch had done it."""
    record: Record | None = field(default=None, repr=False)
    """Its run.json, once it is done."""

    @property
    def status(self) -> Literal["ok", "failed", "not run"]:
        return "failed" if self.error else "ok" if self.record else "not run"

    @property
    def by_hand(self) -> bool:
        """Whether the user saved its run, which then need not have the batch's settings."""
        return self.record is not None and not self.record.fingerprint

    @property
    def figures(self) -> dict[str, float]:
        """`Figures.summary` after registration, the same keys with `_before`, and `seconds`."""
        if self.record is None:
            return {}
        before = {f"{key}_before": value for key, value in self.record.before.summary().items() if key in COMPARED}
        return {**self.record.after.summary(), **before, "seconds": self.record.seconds}

    @property
    def reliable(self) -> bool:
        return self.record is not None and self.record.reliable

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.record.warnings if self.record else ()

    @property
    def verdict(self) -> str | None:
        return self.record.verdict if self.record else None

    @property
    def note(self) -> str:
        return self.record.note if self.record else ""

    @property
    def doubt(self) -> float:
        """The order of review, highest first: unreliable runs, and within each kind those with the lowest score."""
        score = self.record.score if self.record else None
        return 1 - (score or 0) + _UNRELIABLE * (not self.reliable)


def most_doubtful_first(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Failures, then the runs, then the rows that were not run."""
    return sorted(outcomes, key=lambda outcome: (not outcome.error, not outcome.record, -outcome.doubt))


def folder_names(rows: Sequence[Row]) -> list[str]:
    """Each row's id or, without one, a name that stays the same when other rows come, go or move."""
    names, seen = [], Counter[str]()
    for row in rows:
        images = [row.cells.get(side, "").replace("\\", "/") for side in ("fixed", "moving")]
        choices = [row.cells.get(name, "") for name in CaseFiles.model_fields if name.endswith(("series", "volume"))]
        stems = [Path(image).name.split(".")[0][:24] for image in images]
        wanted = row.text("id") or "-".join([*stems, digest_of([*images, *choices])[:6]])
        name = re.sub(r"[^\w-]+", "_", wanted)[:60]
        seen[name.casefold()] += 1
        names.append(name if seen[name.casefold()] == 1 else f"{name}.{seen[name.casefold()]}")
    return names


def digest_of(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
