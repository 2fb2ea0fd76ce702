"""Whether an alignment deserves trust, whichever tool made it."""

import threading
from dataclasses import dataclass

import numpy as np

from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.parallel import job
from napari_mmreg.preparation.grids import axes_of
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import CLEAR, FIRM, Evidence, evidence
from napari_mmreg.registration.inputs import check_inputs
from napari_mmreg.registration.linear.pose import rival_pose
from napari_mmreg.registration.linear.stage import fit_at
from napari_mmreg.registration.objective import Matching, Moved, overlap_share, sample_points, slopes_of
from napari_mmreg.registration.settings import RegistrationSettings, Situation
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair

NO_MATCH = (
    "The scans match no better than unrelated ones could be made to. Check that they show the same anatomy and that "
    "neither is mirrored; if so, give landmarks or an initial transform, or mask what only one shows."
)
LITTLE_OVERLAP = (
    "Only {:.0%} of the smaller scan meets the other, which is too little to align by. Check the pose; if it is "
    "wrong, give landmarks or an initial transform."
)
MIRRORED = (
    "One scan seems to be mirrored: its mirror image fits far better. Check its left and right, and the "
    "order of its slices; if they are wrong, correct the file or give a mirroring initial transform."
)
WRONG_POSE = "A quite different pose fits better. Register with the rigid stage and its global search."
FOLDED = "The transform folds {:.1%} of the body over itself. Register again with more smoothness."
IMPLAUSIBLE = (
    "The transform changes the volume of {:.0%} of the body by more than {:g} times, which is implausible {}. Check "
    "the voxel sizes and the situation, or raise the smoothness."
)
_LEAST_OVERLAP = 0.2
# What unrelated scans reach: agreement for each unit of strain, and at any.
_BY_STRAIN, _BY_ANY_STRAIN = 0.57, 0.2
_MOST_CHANGE = {
    "rigid": (1.5, "if nothing bends"),
    "same-person": (2.5, "in one person"),
    "two-people": (6, "even between people"),
}
_RIVAL_GAIN = 1.2
_FEW = 0.1  # the share of the body that may change by more


@dataclass(frozen=True)
class Verdict:
    reasons: tuple[str, ...]
    """Why not to trust the alignment, and what to try, in plain sentences."""
    score: float
    """The scans' agreement under it: 0 by chance, and 1 for a scan against itself."""

    @property
    def reliable(self) -> bool:
        return not self.reasons


def judge(
    fixed: Image,
    moving: Image,
    transform: Transform,
    *,
    situation: Situation | None = None,
    fixed_mask: Image | None = None,
    moving_mask: Image | None = None,
    cancel: threading.Event | None = None,
) -> Verdict:
    """The verdict that `register` gives its own results, for any transform from `fixed` to `moving`.

    Without a `situation`, a deformation need only be plausible between two people.
    """
    check_inputs(fixed=fixed, moving=moving, fixed_mask=fixed_mask, moving_mask=moving_mask, transform=transform)
    with job(cancel):
        pair = Pair(fixed, moving, named("auto"), fixed_mask=fixed_mask, moving_mask=moving_mask)
        run = Context(pair, RegistrationSettings(situation=situation or "auto"))
        return verdict_on(run, follow(pair, transform), situation or "two-people", search=True)


def follow(pair: Pair, transform: Transform) -> Moved:
    """Give the pair the transform's linear part, and return the rest as a map of pair coordinates."""
    points = pair.to_world(sample_points(pair.fixed, 1, 1000, np.random.default_rng(0))[0])
    pair.follow(points, transform.map_points(points))
    return pair.as_moved(transform.then(pair.linear.inverse()))


def verdict_on(run: Context, moved: Moved, situation: Situation, *, search: bool) -> Verdict:
    """On the pair's linear transform, after the points have `moved`. `search` is for a pose that none has tested."""
    pair = run.pair
    if not overlap_share(pair, run.top):
        return Verdict((LITTLE_OVERLAP.format(0),), 0.0)
    found, points = (
        evidence(pair, run.judged_level, moved),
        sample_points(pair.fixed, 0, 2000, np.random.default_rng(0))[0],
    )
    slopes = slopes_of(moved, points, 0.5, pair.ndim) + np.eye(pair.ndim)
    strain = float(np.sqrt(np.mean(np.sum((slopes - slopes.mean(0)) ** 2, (1, 2))) / pair.ndim))
    has_moved = strain > 1e-3 or not np.allclose(pair.linear.matrix, np.eye(pair.ndim + 1), atol=1e-6)
    by_bending = 0 if pair.similarity.by_classes else min(_BY_STRAIN * strain, _BY_ANY_STRAIN)
    reasons = _implausible(pair, np.linalg.det(slopes), situation)
    if found.overlap < _LEAST_OVERLAP:
        reasons.insert(0, LITTLE_OVERLAP.format(found.overlap))
    elif _mirror_fits_better(run, found):
        reasons.insert(0, MIRRORED)
    elif found.significance < (FIRM if has_moved else FIRM / 2) or found.agreement < by_bending:
        reasons = [NO_MATCH]
    elif search and (rival := rival_pose(run)) and _fits_better(run, rival, found):
        reasons.insert(0, WRONG_POSE)
    return Verdict(tuple(reasons), found.agreement)


def _implausible(pair: Pair, volumes: np.ndarray, situation: Situation) -> list[str]:
    if folded := np.mean(volumes <= 0):
        return [FOLDED.format(folded)]
    most, among = _MOST_CHANGE[situation]
    share = np.mean(np.abs(np.log(volumes * pair.swelling)) > np.log(most))
    return [IMPLAUSIBLE.format(share, most, among)] if share > _FEW else []


def _mirror_fits_better(run: Context, found: Evidence) -> bool:
    """A body is nearly symmetric, so a mirrored scan matches fairly well. Unbent, its mirror image matches far better.

    Mutual information, which needs no new descriptors, screens the axes first.
    """
    pair, level = run.pair, run.judged_level
    whole = pair.unmasked(named("mi"))
    trial, matching = Context(whole, run.settings), Matching(whole, level, 2000, np.random.default_rng(0))

    def information() -> float:
        positions = pair.as_moved(whole.linear.then(pair.linear.inverse()))(matching.points)
        return -matching.reestimate(positions) * float(np.sum(matching.term_weights[0]))

    to_beat, centre = information(), pair.fixed.whole.centre
    for axis in axes_of(pair.grid).T:
        whole.linear = LinearTransform.affine(np.eye(pair.ndim) - 2 * np.outer(axis, axis), 0, centre).then(pair.linear)
        if information() < to_beat / 2:
            continue
        fit_at(trial, whole, run.top, 3000, rigid=True, aim="trial")
        if information() < _RIVAL_GAIN**0.5 * to_beat:
            continue
        fit_at(trial, whole, level, 2000, rigid=True, aim="trial")
        if _fits_better(run, evidence(whole, level), found):
            return True
    return False


def _fits_better(run: Context, rival: Evidence, found: Evidence) -> bool:
    """Whether another pose beats the alignment's own, both unbent, and comes anywhere near the alignment as a whole."""
    own = evidence(run.pair.unmasked(run.pair.similarity), run.judged_level)
    return (
        rival.agreement > max(_RIVAL_GAIN * own.agreement, found.agreement / 2) and rival.lead_over(own) > 1.5 * CLEAR
    )
