"""The opening of the rigid stage: choosing between the pose that the run starts from and those that a search finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import CLEAR, FIRM, Evidence, evidence
from napari_mmreg.registration.linear.correlation import PoseCorrelation
from napari_mmreg.registration.linear.pose_swarm import UNTURNED_SWARMS, PoseSwarms
from napari_mmreg.registration.linear.stage import fit_at
from napari_mmreg.registration.objective import overlap_share, sample_points
from napari_mmreg.similarity import named

AMBIGUOUS = (
    "The pose is ambiguous: a quite different one fits almost as well. Check the result; if it is wrong, give an "
    "initial transform or landmarks."
)
_SAME_POSE = {2: 0.08, 3: 0.25}  # of the scan's radius: poses that differ by less lie in one basin
_CLEAR_LEAD = 1.12
_SURPRISE = 1.22  # how many times more support a shifted pose needs than the start, and a turned one than a shifted one
_TIE = 1e-3  # where nothing has any support, the start wins if it overlaps
_TURNED = 0.5  # radians
_UNRIVALLED = 0.42  # an agreement that no wrong pose reaches


@dataclass(frozen=True)
class _Pose:
    linear: LinearTransform
    score: float
    evidence: Evidence | None = None


def find_pose(run: Context, *, rigid: bool) -> None:
    """Move `run.pair.linear` into the basin of the likeliest pose."""
    contest = _Contest(run, rigid)
    best, *rivals = contest.winners()
    run.warnings += [AMBIGUOUS for rival in rivals if rival.score > _TIE and contest.far_apart(best, rival)]
    run.pair.linear = best.linear


def rival_pose(run: Context) -> Evidence | None:
    """The evidence for the likeliest pose, if that is far from the run's."""
    pair = run.pair.unmasked(named("auto"))
    contest = _Contest(Context(pair, run.settings), rigid=pair.ndim == 3)
    best = contest.winners()[0]
    return best.evidence if contest.far_apart(best, _Pose(run.pair.linear, 0)) else None


class _Contest:
    def __init__(self, run: Context, rigid: bool) -> None:
        self._run, self._start, self._rigid = run, run.pair.linear, rigid
        # Masks can leave too little to tell one pose from another.
        self._whole = run.pair.unmasked(named("nmi"))
        self._probes = run.pair.to_world(sample_points(run.pair.fixed.whole, run.top, 200, run.rng)[0])
        self._near_mm = _SAME_POSE[run.pair.ndim] * np.sqrt(self._probes.var(0).sum())

    def winners(self) -> list[_Pose]:
        """The likeliest pose, and any rival to it. The search goes only as far as doubt remains."""
        pair = self._run.pair
        poses = winners = [self.judged(self._start)]
        searches = self.by_swarms() if pair.ndim == 3 else self.by_correlation()
        for enough in (FIRM if pair.share_frame else np.inf, FIRM + 2 * CLEAR):
            best, self._best = winners[0].evidence, winners[0].linear
            # Where a quite different pose matches too, the body is nearly symmetric, and a third may match better.
            others = [pose.evidence for pose in poses if pose.evidence and self.far_apart(pose, winners[0])]
            alone = len(winners) == 1 and all(other.significance < FIRM for other in others)
            if best and (best.agreement > _UNRIVALLED or (alone and best.significance > enough)):
                break
            new = [pose for pose in next(searches) if not any(self.alike(pose, known) for known in poses)]
            poses = poses + [self.judged(pose.linear) for pose in new]
            winners = self.leaders(poses, 2, 1 / _CLEAR_LEAD)
        return winners

    def by_correlation(self) -> Iterator[list[_Pose]]:
        self._whole.linear = self._start
        zoom = 1 if self._rigid else 1.17 if self._run.pair.calibrated else 2
        for found in PoseCorrelation(self._whole, zoom).rounds():
            self._run.report(0.2, lambda: None, "search")
            yield self.leaders([_Pose(*pose) for pose in sorted(found, key=lambda pose: -pose[1])[:60]], 4, 0.75)

    def by_swarms(self) -> Iterator[list[_Pose]]:
        run, whole = self._run, self._whole
        whole.linear = self._start
        swarms = PoseSwarms(whole, run.top, run.rng)

        def change(matrix: np.ndarray) -> LinearTransform:
            return swarms.as_linear(matrix).then(run.pair.linear.inverse())

        for step, (matrices, costs) in enumerate(swarms.search(), 1):
            run.report(0.4 * step / swarms.steps, partial(change, matrices[costs.argmin()]), "search")
            if step in (swarms.steps // 4, swarms.steps):
                found = [
                    _Pose(swarms.as_linear(matrix), -1 - cost) for matrix, cost in zip(matrices, costs, strict=True)
                ]
                settled = [self._settled(swarms, pose.linear) for pose in self.leaders(found, 6, 0.4)]
                # Describing the scan afresh at a pose is slow, so only rivals to the best so far are passed on.
                incumbent = _Pose(self._best, swarms.score(self._best))
                whole.linear = self._start
                unturned = [*self.leaders(found[-UNTURNED_SWARMS:], 1, 0), _Pose(whole.centred(), 0)] * (
                    step == swarms.steps
                )
                yield [*self.leaders([incumbent, *settled], 3, 0.7), *unturned]

    def _settled(self, swarms: PoseSwarms, linear: LinearTransform) -> _Pose:
        """The nearest optimum of the swarms' own measure, which is cheap at any turn."""
        whole = self._whole
        whole.linear = linear
        if overlap_share(whole, self._run.top) > 0.05:
            fit_at(self._run, whole, self._run.top, 2000, rigid=True, aim="trial")
        return _Pose(whole.linear, swarms.score(whole.linear))

    def alike(self, one: _Pose, other: _Pose, basins: float = 1) -> bool:
        gaps = one.linear.map_chunk(self._probes) - other.linear.map_chunk(self._probes)
        return bool(np.linalg.norm(gaps, axis=1).mean() < basins * self._near_mm)

    def far_apart(self, one: _Pose, other: _Pose) -> bool:
        """Further than bending makes up for."""
        return not self.alike(one, other, 2.5)

    def leaders(self, poses: list[_Pose], most: int, rival: float) -> list[_Pose]:
        """The best pose of each basin, best first: up to `most` that have that share of the first one's score."""
        kept: list[_Pose] = []
        for pose in sorted(poses, key=lambda pose: -pose.score):
            if kept and (len(kept) == most or pose.score <= rival * kept[0].score):
                break
            if not any(self.alike(pose, other) for other in kept):
                kept.append(pose)
        return kept

    def judged(self, linear: LinearTransform) -> _Pose:
        """The nearest optimum of the run's similarity, scored by the evidence and by how little surprise it is."""
        run, pair = self._run, self._run.pair
        pair.linear = linear
        if overlap_share(pair, run.top) < 0.05:
            return _Pose(linear, 0.0)
        for level in range(run.top, max(run.top - 1 - (pair.ndim == 2), -1), -1):
            fit_at(run, pair, level, 2000, rigid=self._rigid, aim="trial")
        found, pose = evidence(pair, run.judged_level), _Pose(pair.linear, 0.0)
        turn = pair.linear.then(self._start.inverse()).matrix[:-1, :-1]
        turned = np.trace(turn) / abs(np.linalg.det(turn)) ** (1 / pair.ndim) < pair.ndim - 2 + 2 * np.cos(_TURNED)
        surprises = 0 if linear is self._start else 1 + int(turned)  # and the best of more poses goes further by chance
        support = found.support((1 + surprises) * CLEAR) + _TIE * found.overlap
        return _Pose(pose.linear, support / _SURPRISE**surprises, found)
