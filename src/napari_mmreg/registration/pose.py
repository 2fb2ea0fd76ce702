"""The opening of the rigid stage: swarms search all rotations on small copies, and the best few poses are compared."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration.linear import LinearFit, moved
from napari_mmreg.registration.objective import Matching, sample_points
from napari_mmreg.registration.overlap import OverlapNMI
from napari_mmreg.registration.run import Run
from napari_mmreg.registration.swarm import Swarm
from napari_mmreg.similarity import named
from napari_mmreg.similarity.intensity import rescaled
from napari_mmreg.similarity.lookup import Lookup
from napari_mmreg.similarity.pair import Pair, Pyramid, Scan
from napari_mmreg.tune import P

_SAME_POSE = 0.25  # of the scan's radius: poses that differ by less lie in one basin
_RIVAL = 0.6  # of the best evidence: weaker poses are not worth a closer look
_CLEAR_LEAD = 1.15


@dataclass
class _Pose:
    linear: LinearTransform
    evidence: float = 0.0
    from_start: bool = False


def small_copy(scan: Scan, level: int) -> Pyramid:
    """The scan's intensities from 0 to 1 at a level, with NaN where it does not count."""
    values = Pyramid(rescaled(scan.volume, equalise=0.5), scan.volume.grid).array(level)
    weights = scan.weights.array(level)
    return Pyramid(np.where(weights >= 0.3 * weights.max(), values, np.nan), scan.volume.grid, level)


def find_pose(run: Run) -> None:
    """Move `run.pair.linear` into the basin of the best pose. The pose that it starts from is always a candidate."""
    pair, start = run.pair, run.pair.linear
    probes = pair.grid.to_world(sample_points(pair.fixed.whole, run.top, 200, run.rng)[0][:, 3 - pair.ndim :])
    radius = np.sqrt(probes.var(0).sum())

    def distinct(poses: list[_Pose], most: int) -> list[_Pose]:
        kept: list[tuple[_Pose, np.ndarray]] = []
        for pose in sorted(poses, key=lambda pose: -pose.evidence):
            mapped = pose.linear.map_chunk(probes)
            twins = [other for other, at in kept if np.linalg.norm(mapped - at, axis=1).mean() < _SAME_POSE * radius]
            if twins:
                twins[0].from_start |= pose.from_start
            else:
                kept.append((pose, mapped))
        floor = _RIVAL * kept[0][0].evidence
        return [
            pose for rank, (pose, _) in enumerate(kept) if (rank < most and pose.evidence >= floor) or pose.from_start
        ]

    # Masks can leave too little to tell one pose from another, so only the last comparison has them.
    whole, masked = pair.unmasked(named("nmi")), pair.fixed.masked or pair.moving.masked
    poses = [*distinct(_swarm(run, whole), P("keep", 6)), _Pose(start, from_start=True)]
    for judge, most in ((whole, 3), (pair, 3)):
        if len(poses) > 1:
            poses = distinct([_refined(run, judge, pose, start) for pose in poses], most)
            if poses[-1].from_start and poses[-1].evidence < _RIVAL * poses[0].evidence and not masked:
                poses.pop()
            P("log", []).append([(round(float(p.evidence), 2), p.from_start) for p in poses])

    best, *others = poses
    if others and best.evidence < _CLEAR_LEAD * others[0].evidence:
        run.warnings.append(
            "The pose is ambiguous: a quite different one fits almost as well. Check the result; if it is wrong, "
            "give an initial transform or landmarks."
        )
        best = next((pose for pose in poses if pose.from_start), best)
    pair.linear = best.linear


def _swarm(run: Run, pair: Pair) -> list[_Pose]:
    """One swarm around each of some evenly spread rotations. The smaller scan's points look for a place in the other."""
    level, n = run.top, pair.ndim
    swapped = pair.moving.mass < 0.8 * pair.fixed.mass
    small, large = (pair.moving, pair.fixed) if swapped else (pair.fixed, pair.moving)
    level = max(0, level - int(np.log2(max(pair.fixed.mass / small.mass, 1)) / n))

    def as_lookup(scan: Scan) -> Lookup:
        to_world = np.zeros((n + 1, 4))
        to_world[:, 3 - n :] = scan.volume.grid.affine
        return small_copy(scan, level).lookup(level, to_world)

    points, places = (
        sample_points(scan, level, P("pn", 500), run.rng, np.sqrt(scan.interest.array(max(level, 1))))[0]
        for scan in (small, large)
    )
    nmi = OverlapNMI(points, np.nan_to_num(as_lookup(small).at(points)), as_lookup(large), P("pbins", 8))
    centre, radius = points.mean(0), np.sqrt(points.var(0).sum())
    reach = np.maximum(np.ptp(places, axis=0) - np.ptp(points, axis=0), 0) / 2 + P("preach", 0.6) * radius

    # Bases turn the pose that the run starts from, so that an initial transform's scaling and mirroring are kept.
    linear = np.eye(3)
    linear[3 - n :, 3 - n :] = (pair.linear.inverse() if swapped else pair.linear).matrix[:-1, :-1][::-1, ::-1]
    turns = (
        Rotation.create_group("O") if n == 3 else Rotation.from_rotvec(np.outer(np.arange(8) * np.pi / 4, [1, 0, 0]))
    )
    bases = linear @ turns.as_matrix()
    bases = np.concatenate([bases, np.repeat(linear[None], P("extra", 4), 0)])  # unturned is by far the likeliest
    width = np.append([0.8] * 3 if n == 3 else [0.5, 0, 0], reach * (np.arange(3) >= 3 - n))

    def matrices(x: np.ndarray) -> np.ndarray:
        out = np.zeros((*x.shape[:-1], 4, 4))
        out[..., :3, :3] = bases[:, None] @ Rotation.from_rotvec(x[..., :3].reshape(-1, 3)).as_matrix().reshape(
            *x.shape[:-1], 3, 3
        )
        out[..., :3, 3], out[..., 3, 3] = places.mean(0) + x[..., 3:] - out[..., :3, :3] @ centre, 1
        return out

    def as_linear(matrix: np.ndarray) -> LinearTransform:
        used = slice(3 - n, None)
        linear = LinearTransform(
            large.volume.grid.affine @ matrix[used, used] @ np.linalg.inv(small.volume.grid.affine)
        )
        return linear.inverse() if swapped else linear

    room = float(np.clip(np.prod(reach[3 - n :] / (0.7 * radius)), 1, 8))
    swarm = Swarm(round(P("pp", 20) * np.sqrt(room)), P("pu", (0.9, 0.3)), P("pv", 5))
    steps, bounds = round(P("pit", 40) * np.sqrt(room)), np.tile(width, (len(bases), 1))
    search = swarm.minimise(lambda x: nmi.costs(matrices(x)), -bounds, bounds, steps * swarm.particles, run.rng)
    for step, (best, costs) in enumerate(search):

        def change(best: np.ndarray = best, costs: np.ndarray = costs) -> LinearTransform:
            return as_linear(matrices(best[:, None])[costs.argmin(), 0]).then(pair.linear.inverse())

        run.report(0.4 * step / steps, change, float(costs.min()), "swarm")
    return [
        _Pose(as_linear(matrix), -1 - cost) for matrix, cost in zip(matrices(best[:, None])[:, 0], costs, strict=True)
    ]


def _refined(run: Run, pair: Pair, pose: _Pose, start: LinearTransform) -> _Pose:
    """The nearest optimum, with how much better than chance it fits. Turning away from `start` costs some evidence."""
    pair.linear, level = pose.linear, run.top
    if Matching.overlap_of(pair, level) < 0.05:
        return _Pose(pose.linear, 0.0, pose.from_start)
    fit = LinearFit([Matching(pair, level, P("pln", 2000), run.rng)], pair.ndim, 2**level, rigid=True)
    for _ in fit.rounds(3, 5, 0.05):
        pass
    judge = Matching(pair, max(level - 1, 0), 4000, np.random.default_rng(run.settings.seed))
    positions = moved(fit.matrix, judge.points)
    gain = judge.by_chance(positions) - judge.reestimate(positions)
    linear = pair.linear = pair.in_world(fit.matrix).then(pair.linear)
    overlap = min(1.0, Matching.overlap_of(pair, level) / 0.5)
    turn = np.linalg.norm(linear.then(start.inverse()).matrix[:-1, :-1] - np.eye(pair.ndim))
    return _Pose(linear, max(gain, 0) * np.sqrt(overlap) * (1 - P("tprior", 0.15) * min(turn, 1)), pose.from_start)
