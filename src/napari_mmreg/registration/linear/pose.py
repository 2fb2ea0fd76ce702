"""The opening of the rigid stage: choosing between the pose that the run starts from and those that swarms find."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.linear.pose_swarm import PARTIAL_VIEW, UNTURNED_SWARMS, PoseSwarms
from napari_mmreg.registration.objective import overlap_share, sample_points
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair

AMBIGUOUS = (
    "The pose is ambiguous: a quite different one fits almost as well. Check the result; if it is wrong, give an "
    "initial transform or landmarks."
)
_SAME_POSE = 0.25  # of the scan's radius: poses that differ by less lie in one basin
_RIVAL = 0.6  # of the best evidence: weaker poses are not worth a closer look
_CLEAR_LEAD = 1.12
_TINY_MASK_VOXELS = 1000
# How many times more evidence a pose needs than the start, and than the best pose that is not turned from it.
_TO_LEAVE_START, _TO_TURN = 1.6, 1.5


@dataclass(frozen=True)
class _Pose:
    linear: LinearTransform
    evidence: float
    """How much better than chance it fits."""
    origin: LinearTransform
    """What it was refined from."""


def find_pose(run: Context) -> None:
    """Move `run.pair.linear` into the basin of the best pose, or leave it if no pose is decisively better."""
    pair, contest = run.pair, _Contest(run)
    start, centred = pair.linear, pair.centred()
    # Masks can leave too little to tell one pose from another, so only the last comparison has them.
    whole = pair.unmasked(named("nmi"))
    swarms, near = PoseSwarms(whole, run.top, run.rng), contest.refined(whole, start)

    def change(matrix: np.ndarray) -> LinearTransform:
        return swarms.as_linear(matrix).then(start.inverse())

    for step, (matrices, costs) in enumerate(swarms.search(), 1):
        run.report(0.4 * step / swarms.steps, partial(change, matrices[costs.argmin()]), float(costs.min()), "swarm")
        if step in (swarms.steps // 4, swarms.steps):
            found = [
                _Pose(pose, -1 - cost, pose) for pose, cost in zip(map(swarms.as_linear, matrices), costs, strict=True)
            ]
            unturned = contest.leaders(found[-UNTURNED_SWARMS:], 3, 0) if pair.disparity > PARTIAL_VIEW else []
            found = contest.leaders(found, 6 if step == swarms.steps else 4, 0.4)
            few = contest.leaders([near, *(contest.refined(whole, pose.linear) for pose in found)], 3)
            if all(contest.alike(pose, near) for pose in few):
                return  # the start is far ahead, as when the headers are right

    masked = any(scan.masked for scan in (pair.fixed, pair.moving))
    if len(few) == 1 and not masked:
        pair.linear = few[0].linear
        return
    judge = whole if masked and min(pair.fixed.mass, pair.moving.mass) < _TINY_MASK_VOXELS else pair
    judged = partial(contest.refined, judge, rigid="affine" not in (run.settings.stages or ()))
    turned = [judged(pose.linear) for pose in few if not contest.alike(pose, near)]
    shifted = max(map(judged, [*(pose.linear for pose in unturned), centred]), key=lambda pose: pose.evidence)
    kept = judged(start, spared=True)
    best, *rivals = contest.leaders([kept, shifted, *turned], 2)
    chosen = shifted if _TO_TURN * shifted.evidence >= best.evidence else best
    chosen = kept if _TO_LEAVE_START * kept.evidence > best.evidence else chosen
    if any(
        chosen.evidence < _CLEAR_LEAD * other.evidence and not contest.alike(chosen, other) for other in (best, *rivals)
    ):
        run.warnings.append(AMBIGUOUS)
    pair.linear = chosen.origin


class _Contest:
    def __init__(self, run: Context) -> None:
        self._run = run
        self._probes = run.pair.to_world(sample_points(run.pair.fixed.whole, run.top, 200, run.rng)[0])
        self._near_mm = _SAME_POSE * np.sqrt(self._probes.var(0).sum())

    def alike(self, one: _Pose, other: _Pose) -> bool:
        gaps = one.linear.map_chunk(self._probes) - other.linear.map_chunk(self._probes)
        return bool(np.linalg.norm(gaps, axis=1).mean() < self._near_mm)

    def leaders(self, poses: list[_Pose], most: int, rival: float = _RIVAL) -> list[_Pose]:
        """The best pose of each basin, best first: up to `most` that rival the first."""
        kept: list[_Pose] = []
        for pose in sorted(poses, key=lambda pose: -pose.evidence):
            if kept and (len(kept) == most or pose.evidence < rival * kept[0].evidence):
                break
            if not any(self.alike(pose, other) for other in kept):
                kept.append(pose)
        return kept

    def refined(self, pair: Pair, linear: LinearTransform, *, rigid: bool = True, spared: bool = False) -> _Pose:
        """The nearest optimum of the pair's similarity. A partial overlap weakens its evidence, unless `spared`."""
        run, level = self._run, self._run.top
        pair.linear = run.home = linear
        if overlap_share(pair, level) < 0.05:
            return _Pose(linear, 0.0, linear)
        fit = run.linear_fit(pair, level, 2000, rigid=rigid)
        for _ in fit.rounds(3 if rigid else 5, 5, 0.05):
            pass
        pair.linear = pair.in_world(fit.matrix).then(linear)
        overlap = min(1.0, overlap_share(pair, level) * (3 if spared else 1))
        return _Pose(pair.linear, run.evidence(pair) * overlap**0.5, linear)
