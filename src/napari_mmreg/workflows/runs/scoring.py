"""Scoring and judging any tool's transform by whichever files the user has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures, Structure, evaluate, structures
from napari_mmreg.geometry import FieldTransform, Grid, LinearTransform, Transform
from napari_mmreg.io import Points, read_labels, read_mask, read_points, read_transform
from napari_mmreg.io.points import pair_points
from napari_mmreg.io.source import Notify
from napari_mmreg.registration import Verdict
from napari_mmreg.registration.settings import Situation
from napari_mmreg.workflows.runs.cases import SIDES, Case, CaseFiles, named_points_on
from napari_mmreg.workflows.runs.inputs import find_parts
from napari_mmreg.workflows.runs.record import is_run, read_record

_PAIRED = {kind: (f"fixed_{kind}", f"moving_{kind}") for kind in ("labels", "points")}


@dataclass(frozen=True)
class Score:
    ndim: int
    before: Figures
    after: Figures
    structures: list[Structure]
    point_names: tuple[str, ...]
    verdict: Verdict | None
    """None without both images."""


def score_files(
    transforms: Sequence[Path], files: CaseFiles, mask: Path | None, situation: Situation | None, notify: Notify
) -> Score:
    """Score transforms, one after another. If the first is a run, its inputs stand in for those that `files` lacks.

    Without a fixed image, the Jacobian is measured on the next best grid.
    """
    given = files.paths()
    record = read_record(transforms[0]) if is_run(transforms[0]) else None
    parts: dict[str, Any] = {side: files.source(side).read(notify) for side in SIDES if side in given}
    if record:
        parts = find_parts(record, transforms[0], dict.fromkeys(given) | parts)
        parts |= {role: Points(parts[role], parts["point_names"]) for role in _PAIRED["points"] if role in parts}
    if "moving" in parts and "fixed" not in parts:
        raise InputError(f"{files.moving} has no fixed image to be compared with; give that too")
    images = (parts["fixed"], parts["moving"]) if "moving" in parts else None
    transform = reduce(
        Transform.then, (read_transform(path, None if transforms[1:] else images) for path in transforms)
    )
    _read_measures(parts, given, transform.ndim, notify)
    measures: dict[str, Any] = {role: parts.get(role) for roles in _PAIRED.values() for role in roles}
    if not given.keys() & _PAIRED["labels"] and not all(measures[role] for role in _PAIRED["labels"]):
        measures |= dict.fromkeys(_PAIRED["labels"])  # a run may have had labels only to warp
    inside = read_mask(mask, notify, like=parts.get("fixed")) if mask else None
    grid = _best_grid(transform, parts.get("fixed") or parts.get("fixed_labels") or inside, parts.get("fixed_points"))
    before, after = (
        evaluate(mapping, grid, **measures, images=images, mask=inside)
        for mapping in (LinearTransform.identity(transform.ndim), transform)
    )
    verdict = None
    if images:
        case = Case(**parts)
        guided = {kind: why for kind, why in (record.after.guided if record else {}).items() if kind in _kept(given)}
        after = replace(after, guided=replace(case, guided=guided).why_guided(record.guides if record else None))
        if record and not (transforms[1:] or situation or given.keys() & {*SIDES, "fixed_mask", "moving_mask"}):
            verdict = Verdict(record.warnings, record.score) if record.score is not None else None
        verdict = verdict or case.judge(transform, situation)
    table = structures(transform, parts.get("fixed_labels"), parts.get("moving_labels"), known=after)
    return Score(transform.ndim, before, after, table, parts.get("point_names", ()), verdict)


def _kept(given: dict[str, Path]) -> list[str]:
    return [kind for kind, roles in _PAIRED.items() if not given.keys() >= set(roles)]


def _read_measures(parts: dict[str, Any], given: dict[str, Path], ndim: int, notify: Notify) -> None:
    """Add the masks, labels and points that are `given` to `parts`, and pair the points."""
    for side in SIDES:
        for kind, read in (("mask", read_mask), ("labels", read_labels)):
            if path := given.get(f"{side}_{kind}"):
                parts[f"{side}_{kind}"] = read(path, notify, like=parts.get(side))
        if path := given.get(f"{side}_points"):
            under = parts.get(side) or parts.get(f"{side}_labels")
            parts[f"{side}_points"] = named_points_on(under, path) if under else read_points(path, ndim=ndim)
    points = {role: parts[role] for role in _PAIRED["points"] if role in parts}
    if len(points) == 2:
        points = dict(zip(points, pair_points(*points.values()), strict=True))
        parts["point_names"] = points["fixed_points"].names
    parts |= {role: found.positions for role, found in points.items()}


def _best_grid(transform: Transform, image: Any, points: np.ndarray | None) -> Grid:
    first = transform.parts[0]
    if placed := image or (first.vectors_mm if isinstance(first, FieldTransform) else None):
        return placed.grid
    if points is not None:
        return Grid.covering(np.vstack([points - 1, points + 1]), (np.ptp(points, axis=0).max() + 2) / 64)
    raise InputError("there is nothing to score the transform on; give the fixed image, labels or points")
