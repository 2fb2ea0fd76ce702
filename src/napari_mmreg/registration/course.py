"""The course of a registration: from the simplest transform to richer ones, for as long as the evidence asks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import polar

from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.registration.bspline.stage import deform_coarsely, deform_finely
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.cosine.stage import fit_cosine_grids
from napari_mmreg.registration.evidence import CLEAR, evidence
from napari_mmreg.registration.linear.stage import LAST_POINTS, fit_closely, fit_coarsely, fit_detail
from napari_mmreg.registration.linear.start import start
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.registration.plan import Plan, make_plan
from napari_mmreg.registration.settings import STAGES, Situation, Stage
from napari_mmreg.registration.situation import Agreements, bends, lead_to_leave, whose

_OTHER_SIZE = 0.15  # a change of volume
_NEAR = 0.4  # an agreement
_OUT_OF_STEP = 2  # voxels of the coarsest level: two poses further apart cannot both match
_ASKED = "It was asked for."


class Outcome(NamedTuple):
    deformation: Transform | None
    """To apply before `run.pair.transform()`."""
    plan: Plan
    reason: str
    posed: bool
    """Whether landmarks or the global search chose the pose."""


def align(run: Context) -> Outcome:
    """Leaves the linear part in `run.pair.linear`."""
    pair, settings, given = run.pair, run.settings, run.pair.linear
    asked: Situation | None = None if settings.situation == "auto" else settings.situation
    keeps_size = pair.calibrated and (asked in ("rigid", "same-person") or (pair.share_frame and not asked))
    run.stage = settings.stages[0] if settings.stages else "rigid"
    posed = start(run, rigid="affine" not in settings.stages if settings.stages else keeps_size)
    found = pair.linear
    stages = settings.stages or _linear_stages(run, given, keeps_size)
    if settings.stages and stages[0] != "deformable":
        run.stage = "affine" if "affine" in stages else "rigid"  # an affine fit does the rigid one's work too
        (fit_coarsely if settings.may_deform else fit_closely)(run, rigid=run.stage == "rigid")
    reason = "The stages that were asked for do not bend."
    if settings.may_deform:
        linear, run.stage = pair.linear, "deformable"
        still, stages = (
            None if settings.must_deform else Agreements.of(run),
            (*(s for s in stages if s != "deformable"), "deformable"),
        )
        trial = make_plan(pair, settings, asked or "two-people", stages)
        near = still is not None and still.coarse.agreement > _NEAR  # then descent alone shows whether anything bends
        ways = deform_coarsely(run, trial, search=not near)
        bent = Agreements.of(run, ways.forward.moved)
        if still is None or _misses_landmarks(run) or bends(pair, ways, still, bent, as_they_lie=linear is given):
            if near:
                ways = deform_coarsely(run, trial)
                bent = Agreements.of(run, ways.forward.moved)
            situation, reason = (asked, _ASKED) if asked else whose(ways, bent, pair)
            if not settings.stages and situation == "two-people" and "affine" not in stages:
                pair.linear = found  # between people of different size a rigid fit strays
                fit_coarsely(run, rigid=False)
                resized = deform_coarsely(run, trial)
                after = Agreements.of(run, resized.forward.moved)
                if after.coarse.support() > bent.coarse.support():
                    ways, bent, stages = resized, after, STAGES
                else:
                    pair.linear = linear
            plan = make_plan(pair, settings, situation, stages, bent.fine.agreement)
            cosine = settings.deformation == "cosine"
            return Outcome(fit_cosine_grids(run) if cosine else deform_finely(run, plan, ways), plan, reason, posed)
        pair.linear, stages = linear, stages[:-1]
        reason = "Bending would improve the match no more than it does between scans of something rigid."
    run.stage = stages[-1]
    fit_detail(run, rigid=run.stage == "rigid", points=LAST_POINTS[pair.ndim])
    if not settings.stages and not run.landmarks and _as_good(run, given):
        pair.linear, reason = given, "The scans match as they lie: no other pose fits measurably better."
    return Outcome(None, make_plan(pair, settings, asked or "rigid", stages), _ASKED if asked else reason, posed)


def _linear_stages(run: Context, given: LinearTransform, keeps_size: bool) -> tuple[Stage, ...]:
    """Fit the simplest linear transform that will do, coarsely, and say which it is."""
    pair, level = run.pair, max(run.top - 1, 0)
    if pair.calibrated and run.settings.situation != "two-people":
        found, centre = pair.linear, pair.fixed.centre
        change = found.then(given.inverse())
        pair.linear = LinearTransform.affine(
            polar(change.matrix[:-1, :-1])[0], change.map_points(centre) - centre, centre
        ).then(given)
        fit_closely(run, rigid=True)
        if not run.landmarks and _as_good(run, given):
            pair.linear = given
        # A scanner's millimetres are to be trusted unless the pose search found the sizes to differ.
        if keeps_size or (pair.ndim == 3 and abs(np.log(np.linalg.det(change.matrix))) < _OTHER_SIZE):
            return ("rigid",)
        rigid, simpler = pair.linear, evidence(pair, level)
        run.stage, pair.linear = "affine", found
        fit_closely(run, rigid=False)
        if evidence(pair, level).lead_over(simpler) < 2 * CLEAR:
            pair.linear = rigid
            return ("rigid",)
    else:
        run.stage = "affine"
        (fit_coarsely if run.settings.situation == "two-people" else fit_closely)(run, rigid=False)
    return "rigid", "affine"


def _as_good(run: Context, given: LinearTransform) -> bool:
    """Whether the scans match under the alignment that they came with, and the fit is not clearly better."""
    pair, fitted = run.pair, run.pair.linear
    points = pair.to_world(sample_points(pair.fixed, run.top, 200, np.random.default_rng(0))[0])
    move_mm = float(np.median(np.linalg.norm(fitted.map_points(points) - given.map_points(points), axis=1)))
    if move_mm > _OUT_OF_STEP * 2**run.top * pair.voxel_mm:
        return False
    back, needed = pair.as_moved(given.then(fitted.inverse())), lead_to_leave(pair, move_mm, bending=False)
    before = evidence(pair, level := max(run.top - 1, 0), back)
    return (
        before.significance > 2 * CLEAR
        and evidence(pair, level).lead_over(before) < needed
        and evidence(pair, 0).lead_over(evidence(pair, 0, back)) < needed
    )


def _misses_landmarks(run: Context) -> bool:
    if not run.landmarks:
        return False
    misses = run.pair.to_pair(run.landmarks[0]) - run.pair.moving_to_pair(run.landmarks[1])
    return bool(np.abs(misses / run.pair.grain).max() > 1)
