"""The course of a registration: from the simplest transform to richer ones, for as long as the evidence asks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import polar

from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.registration.bspline.both_ways import BothWays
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
    stages = _asked_stages(run, settings.stages) if settings.stages else _chosen_stages(run, given, keeps_size)
    if settings.may_deform and (bent := _bend(run, stages, asked, found, as_they_lie=pair.linear is given)):
        return Outcome(*bent, posed)

    run.stage, situation = stages[-1], asked or "rigid"
    fit_detail(run, rigid=run.stage == "rigid", points=LAST_POINTS[pair.ndim])
    reason = "Bending would improve the match no more than it does between scans of something rigid."
    if settings.stages:
        reason = "The stages that were asked for do not bend."
        if not asked and "affine" in stages and abs(np.log(pair.swelling)) > _OTHER_SIZE:
            situation, reason = "two-people", "The scans differ in size."
    elif _as_good(run, given):
        pair.linear, reason = given, "The scans match as they lie: no other pose fits measurably better."
    return Outcome(None, make_plan(pair, settings, situation, stages), _ASKED if asked else reason, posed)


def _asked_stages(run: Context, asked: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Fit the linear ones among them, all but the last touch, and return those."""
    stages = tuple(stage for stage in asked if stage != "deformable")
    if stages:
        run.stage = stages[-1]  # an affine fit does the rigid one's work too
        (fit_closely if stages == asked else fit_coarsely)(run, rigid=run.stage == "rigid")
    return stages


def _chosen_stages(run: Context, given: LinearTransform, keeps_size: bool) -> tuple[Stage, ...]:
    """Fit the simplest linear transform that will do, all but the last touch, and return its stages."""
    pair, level, found = run.pair, run.judged_level, run.pair.linear
    if (two := run.settings.situation == "two-people") or not pair.calibrated:
        run.stage = "affine"
        (fit_coarsely if two else fit_closely)(run, rigid=False)
        return "rigid", "affine"
    change, centre = found.then(given.inverse()), pair.fixed.centre
    turn = polar(change.matrix[:-1, :-1])[0]
    pair.linear = LinearTransform.affine(turn, change.map_points(centre) - centre, centre).then(given)
    fit_closely(run, rigid=True)
    rigid = pair.linear = given if _as_good(run, given) else pair.linear
    # A scanner's millimetres are to be trusted unless the pose search found the sizes to differ.
    if keeps_size or (pair.ndim == 3 and abs(np.log(np.linalg.det(change.matrix))) < _OTHER_SIZE):
        return ("rigid",)
    simpler, run.stage, pair.linear = evidence(pair, level), "affine", found
    fit_closely(run, rigid=False)
    if evidence(pair, level).lead_over(simpler) > 2 * CLEAR:
        return "rigid", "affine"
    pair.linear = rigid
    return ("rigid",)


def _bend(
    run: Context, stages: tuple[Stage, ...], asked: Situation | None, found: LinearTransform, *, as_they_lie: bool
) -> tuple[Transform, Plan, str] | None:
    """Try a coarse deformation after those linear stages, and finish it unless the scans do as well without."""
    pair, settings, linear = run.pair, run.settings, run.pair.linear
    run.stage, stages = "deformable", (*stages, "deformable")
    trial = make_plan(pair, settings, asked or "two-people", stages)

    def tried(*, search: bool = True) -> tuple[BothWays, Agreements]:
        ways = deform_coarsely(run, trial, search=search)
        return ways, Agreements.of(run, ways.forward.moved)

    if settings.must_deform or _misses_landmarks(run) or pair.similarity.needs_bending(pair.transform()):
        ways, bent = tried()
    else:
        still = Agreements.of(run)
        near = still.coarse.agreement > _NEAR  # then descent alone shows whether anything bends
        ways, bent = tried(search=not near)
        if not bends(pair, ways, still, bent, as_they_lie=as_they_lie):
            return None
        if near:
            ways, bent = tried()
    situation, reason = (asked, _ASKED) if asked else whose(ways, bent, pair)
    if not settings.stages and situation == "two-people" and "affine" not in stages:
        pair.linear = found  # between people of different size a rigid fit strays
        fit_coarsely(run, rigid=False)
        resized, after = tried()
        if after.coarse.lead_over(bent.coarse) > CLEAR:
            ways, bent, stages = resized, after, STAGES
        else:
            pair.linear = linear
    plan = make_plan(pair, settings, situation, stages, bent.fine.agreement)
    return fit_cosine_grids(run) if settings.deformation == "cosine" else deform_finely(run, plan, ways), plan, reason


def _as_good(run: Context, given: LinearTransform) -> bool:
    """Whether the scans match under the alignment that they came with, and the fit is not clearly better."""
    pair, fitted = run.pair, run.pair.linear
    points = pair.to_world(sample_points(pair.fixed, run.top, 200, np.random.default_rng(0))[0])
    move_mm = float(np.median(np.linalg.norm(fitted.map_points(points) - given.map_points(points), axis=1)))
    if run.landmarks or move_mm > _OUT_OF_STEP * 2**run.top * pair.voxel_mm:
        return False
    back, needed = pair.as_moved(given.then(fitted.inverse())), lead_to_leave(pair, move_mm, bending=False)
    before = evidence(pair, level := run.judged_level, back)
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
