"""The course of a registration: from the simplest transform to richer ones, for as long as the evidence asks."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import polar

from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.registration.bspline.stage import deform_broadly, deform_coarsely, deform_finely
from napari_mmreg.registration.bspline.stiffness import evenness
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.cosine.stage import fit_cosine_grids
from napari_mmreg.registration.evidence import CLEAR, evidence
from napari_mmreg.registration.linear.stage import fit_closely, fit_coarsely, fit_detail
from napari_mmreg.registration.linear.start import start
from napari_mmreg.registration.objective import MANY_POINTS, overlap_share
from napari_mmreg.registration.plan import Plan, make_plan
from napari_mmreg.registration.settings import STAGES, Situation, Stage
from napari_mmreg.registration.situation import OWN_VOLUMES, bends, fine_agreement, match_as_they_lie, whose

_ASKED = "It was asked for."


class Outcome(NamedTuple):
    deformation: Transform | None
    """To apply before `run.pair.transform()`."""
    plan: Plan
    reason: str


def align(run: Context) -> Outcome:
    """Leaves the linear part in `run.pair.linear`."""
    pair, settings, given = run.pair, run.settings, run.pair.linear
    asked: Situation | None = None if settings.situation == "auto" else settings.situation
    keeps_size = pair.calibrated and (asked in ("rigid", "same-person") or (pair.share_frame and not asked))
    run.stage = settings.stages[0] if settings.stages else "rigid"
    run.posed = start(run, rigid="affine" not in settings.stages if settings.stages else keeps_size)
    found = pair.linear
    stages = _asked_stages(run, settings.stages) if settings.stages else _chosen_stages(run, given, keeps_size)
    if settings.may_deform and _needs_bending(run, as_they_lie=pair.linear is given):
        return _bend(run, stages, asked, given, found)

    run.stage, situation = stages[-1], asked or "rigid"
    fit_detail(run, rigid=run.stage == "rigid", points=MANY_POINTS * (2 * pair.ndim - 3) // 2)
    reason = "Bending would improve the match no more than it does between scans of something rigid."
    if settings.stages:
        reason = "The stages that were asked for do not bend."
        if not asked and "affine" in stages and abs(np.log(pair.swelling)) > OWN_VOLUMES:
            situation, reason = "two-people", "The scans differ in size."
    elif match_as_they_lie(run, given, vouched=pair.share_frame):
        pair.linear, reason = given, "The scans match as they lie: no other pose fits measurably better."
    return Outcome(None, make_plan(pair, settings, situation, stages), _ASKED if asked else reason)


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
    # Where they match as they lie, that is the better start for any bending.
    rigid = pair.linear = given if match_as_they_lie(run, given, vouched=True) else pair.linear
    # A scanner's millimetres are to be trusted unless the pose search found the sizes to differ.
    if keeps_size or (pair.ndim == 3 and abs(np.log(np.linalg.det(change.matrix))) < OWN_VOLUMES):
        return ("rigid",)
    simpler, run.stage, pair.linear = evidence(pair, level), "affine", found
    fit_closely(run, rigid=False)
    if evidence(pair, level).lead_over(simpler) > 2 * CLEAR:
        return "rigid", "affine"
    pair.linear = rigid
    return ("rigid",)


def _needs_bending(run: Context, *, as_they_lie: bool) -> bool:
    run.stage = "deformable"
    if run.settings.must_deform or _misses_landmarks(run) or run.pair.similarity.needs_bending(run.pair.transform()):
        return True
    return bends(run, deform_broadly(run), as_they_lie=as_they_lie)


def _bend(
    run: Context, stages: tuple[Stage, ...], asked: Situation | None, given: LinearTransform, found: LinearTransform
) -> Outcome:
    """Deform after those linear stages. The coarse levels come first, and tell one person from two."""
    pair, settings, linear, stages = run.pair, run.settings, run.pair.linear, (*stages, "deformable")
    coarse = make_plan(pair, settings, asked or "two-people", stages)
    cosine = settings.deformation == "cosine"
    ways = deform_broadly(run) if cosine else deform_coarsely(run, coarse)
    agreement = fine_agreement(run, ways)
    situation, reason = (asked, _ASKED) if asked else whose(run, ways, agreement)
    if cosine:
        plan = coarse.model_copy(update={"situation": situation, "searches": (), "refinements": ()})
        return Outcome(fit_cosine_grids(run), plan, reason)
    if not settings.stages and situation == "two-people" and "affine" not in stages and linear is not given:
        # Between people a rigid fit strays, by turning to make up for their shapes. So try without it.
        simpler, pair.linear = evidence(pair, run.judged_level, ways.forward.moved), given
        if overlap_share(pair, run.top) < 0.5:
            pair.linear = found
        fit_coarsely(run, rigid=False)
        resized = deform_coarsely(run, coarse)
        if simpler.lead_over(evidence(pair, run.judged_level, resized.forward.moved)) < 2 * CLEAR:
            ways, stages, agreement = resized, STAGES, fine_agreement(run, resized)
        else:
            pair.linear = linear
    plan = make_plan(pair, settings, situation, stages, agreement, evenness(ways.slopes))
    return Outcome(deform_finely(run, plan, ways), plan, reason)


def _misses_landmarks(run: Context) -> bool:
    if not run.landmarks:
        return False
    misses = run.pair.to_pair(run.landmarks[0]) - run.pair.moving_to_pair(run.landmarks[1])
    return bool(np.abs(misses / run.pair.grain).max() > 1)
