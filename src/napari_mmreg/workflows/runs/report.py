"""One self-contained HTML page about a run, after the report that AAPM TG-132 asks for."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_mmreg import overlays
from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import COLUMNS, TITLES, Pose, Structure, contradicting, landmark_errors, structures
from napari_mmreg.evaluation.structures import column_title
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Image
from napari_mmreg.io.source import size_text
from napari_mmreg.parallel import job
from napari_mmreg.registration import SITUATIONS, uncertainty
from napari_mmreg.similarity import NAMES
from napari_mmreg.workflows.guides import point_names
from napari_mmreg.workflows.pages import write_page
from napari_mmreg.workflows.runs.cases import SIDES, without_folders
from napari_mmreg.workflows.runs.facts import Tolerances, verdict_text
from napari_mmreg.workflows.runs.report_pictures import pictures
from napari_mmreg.workflows.runs.report_review import review_parts
from napari_mmreg.workflows.runs.run import Run

_GUIDES = {
    "fixed_mask": "a fixed mask",
    "moving_mask": "a moving mask",
    "initial": "a start",
    "fixed_landmarks": "landmarks",
    "fixed_outlines": "outlines",
}
_MOST_POINTS = 200


@dataclass(frozen=True)
class _Point:
    name: str
    before_mm: float
    after_mm: float
    contradicts: bool


def write_report(run: Run, path: StrPath) -> None:
    """Write the verdict, review, figures, pictures and settings of a run.

    No folder is named. The scans are called as `run.assessment` says, or else by their files' names.
    """
    case, result = run.case, run.result
    names = [chosen or getattr(case, side).name for chosen, side in zip(run.assessment.names, SIDES, strict=True)]
    with job():
        bound = _error_bound(run)
        found = structures(result.transform, case.fixed_labels, case.moving_labels, bound, known=run.after)
        reasons, drawn = _reasons(run), pictures(run, bound)
    tolerances = run.assessment.tolerances.for_scans(run.case.fixed, run.case.moving)
    box = overlays.aligned_grid(case.fixed.grid)
    write_page(
        "report.html",
        path,
        run=run,
        names=names,
        today=datetime.date.today(),
        verdict=verdict_text(reasons),
        reasons=[_told(text, run, names) for text in reasons],
        notes=[_told(text, run, names) for text in dict.fromkeys((*case.notes, *result.notes))],
        review=review_parts(run),
        facts=_facts(run, names),
        tolerances=tolerances,
        keeps_volume=result.situation != "two-people",
        columns=_columns(found, run),
        structures=[(structure, misses(structure, tolerances, result.situation)) for structure in found],
        points={kind: _points(run, kind) for kind in ("points", "landmarks")},
        most_points=_MOST_POINTS,
        titles=TITLES,
        before=run.before.summary(),
        after=run.after.summary(),
        pictures=drawn,
        widths_mm=dict(zip(overlays.PLANES, (box.spacing_mm * box.shape)[[-1, -1, -2]].round().tolist(), strict=True)),
        tables=[_settings(run), run.versions],
    )


def misses(structure: Structure, tolerances: Tolerances, situation: str | None) -> list[str]:
    """The figures of a structure that are outside the tolerances. Between two people, volumes are meant to change."""
    change, distance_mm = structure.volume_change, structure.mean_surface_mm
    outside = {
        "volume_change": change is not None and situation != "two-people" and abs(change) > tolerances.volume_percent,
        "dice": structure.dice is not None and structure.dice < tolerances.dice,
        "mean_surface_mm": distance_mm is not None and distance_mm > (tolerances.distance_mm or np.inf),
    }
    return [key for key, missed in outside.items() if missed]


def _reasons(run: Run) -> tuple[str, ...]:
    """The run's own or, if it was never judged, as another tool's transform or an earlier version's, also today's."""
    case, result = run.case, run.result
    if result.score is not None:
        return result.warnings
    return tuple(dict.fromkeys(result.warnings + case.judge(result.transform).reasons))


def _error_bound(run: Run) -> Image | None:
    case, name = run.case, run.result.settings.similarity
    with suppress(InputError):  # the images do not overlap
        return uncertainty(case.fixed, case.moving, run.result.transform, similarity=name if name in NAMES else "auto")
    return None


def _told(text: str, run: Run, names: list[str]) -> str:
    """A message that names no folder, and calls the scans and their files what the reviewer does."""
    case, aliases = run.case, dict[str, str]()
    for role, path in case.files.paths().items():
        side, _, kind = role.partition("_")
        if side in SIDES and run.assessment.names[SIDES.index(side)]:
            aliases.setdefault(path.name, f"{names[SIDES.index(side)]} {kind}".strip())
    aliases |= {getattr(case, side).name: name for side, name in zip(SIDES, names, strict=True)}
    known = "|".join(map(re.escape, sorted(filter(None, aliases), key=len, reverse=True)))
    text = without_folders(text, case.files)
    return re.sub(rf"(?<!\w)({known})(?!\w)", lambda found: aliases[found[1]], text) if known else text


def _facts(run: Run, names: list[str]) -> dict[str, str]:
    case, result = run.case, run.result
    pose, unit = Pose.of(result.transform, case.fixed.grid), "mm" if case.fixed.calibrated else "pixels"
    if case.fixed.ndim == 3:
        ways = zip(pose.shift_mm, (("left", "right"), ("posterior", "anterior"), ("superior", "inferior")), strict=True)
        shift = ", ".join(f"{abs(step):.1f} {unit} {words[step < 0]}" for step, words in ways)
        axes = zip(pose.turn_degrees, ("left", "posterior", "superior"), strict=True)
        turn = ", ".join(f"{angle:z.1f}° about the {axis} axis" for angle, axis in axes)
    else:
        shift = ", ".join(f"{step:z.1f} {unit} along {axis}" for step, axis in zip(pose.shift_mm, "xy", strict=True))
        turn = f"{pose.turn_degrees[0]:z.1f}° from x towards y"
    situation = f"{SITUATIONS[result.situation]}. {_told(result.reason, run, names)}" if result.situation else ""
    edits = (
        f"{edit.how}, by {edit.mean_mm:.1f} {unit} on average and {edit.most_mm:.1f} at most" for edit in run.edits
    )
    return {
        "Fixed scan": _described(case.fixed, names[0]),
        "Moving scan": _described(case.moving, names[1]),
        "Situation": situation or "Not recorded",
        "Stages": ", ".join(result.stages) if _was_registered(run) else "Not recorded",
        "Guided by": ", ".join(words for role, words in _GUIDES.items() if getattr(case, role) is not None)
        or "Nothing",
        "Shift of the moving scan": shift,
        "Its turn, about the fixed scan's centre": turn,
        "Manual edits": "\n".join(text[:1].upper() + text[1:] for text in edits) or "None",
    }


def _was_registered(run: Run) -> bool:
    """Another tool's transform has only default settings, which say nothing of it."""
    return bool(run.result.plan or run.result.seconds)


def _columns(found: list[Structure], run: Run) -> dict[str, str]:
    keys = [key for key in COLUMNS if key == "bound_mm" or any(getattr(each, key) is not None for each in found)]
    return {key: column_title(key, run.case.fixed.ndim) + run.after.mark(key) for key in keys}


def _points(run: Run, kind: str) -> list[_Point]:
    """Each pair of "points" or "landmarks"; those that contradict the rest come first, and then the furthest apart."""
    case = run.case
    fixed, moving = (getattr(case, f"{side}_{kind}") for side in SIDES)
    if fixed is None:
        return []
    names = point_names(case.point_names if kind == "points" else case.landmark_names, len(fixed))
    before, after = np.linalg.norm(fixed - moving, axis=1), landmark_errors(run.result.transform, fixed, moving)
    odd = contradicting(fixed, moving, case.fixed.grid)
    found = [_Point(name, before[index], after[index], index in odd) for index, name in enumerate(names)]
    return sorted(found, key=lambda point: (not point.contradicts, -point.after_mm))


def _described(image: Image, name: str) -> str:
    spacing = " × ".join(f"{step:.3g}" for step in image.grid.spacing_mm[::-1])
    size = f"voxels of {spacing} mm" if image.calibrated else "pixels of unknown size, each counted as 1 mm"
    return ", ".join(filter(None, [name, image.modality, f"{size_text(image.grid.shape)} {size}"]))


def _settings(run: Run) -> dict[str, str]:
    def text(value: Any) -> str:
        return "automatic" if value is None else ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)

    settings = {name: text(value) for name, value in run.result.settings} | {"seconds": f"{run.result.seconds:.1f}"}
    return settings if _was_registered(run) else {}
