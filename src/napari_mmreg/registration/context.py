"""What the stages of one registration share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.preparation.pyramid import lifted
from napari_mmreg.registration.bspline.stiffness import partial_view
from napari_mmreg.registration.linear.fit import LinearFit
from napari_mmreg.registration.objective import Landmarks, Matching, Moved, Objective, Tether
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.similarity.pair import Pair

_COARSEST_VOXELS = {2: 3000, 3: 12000}
_AFFINE_STIFFNESS, _TETHER = 3.0, 0.005  # per voxel
_REPORT_INTERVAL_S = 0.05
_STAGE_SHARES = {"rigid": 2, "affine": 1, "deformable": 4}


@dataclass
class Context:
    pair: Pair
    settings: RegistrationSettings
    landmarks: tuple[np.ndarray, np.ndarray] | None
    progress: Callable[[RegistrationProgress], None] | None
    stage: str
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.settings.seed)
        self.top = max(0, round(np.log2(self.pair.grid.size / _COARSEST_VOXELS[self.pair.ndim]) / self.pair.ndim))
        """The coarsest level."""
        self.home = self.pair.linear
        """The pose that linear fits stay near unless the scans say otherwise."""
        self._reported = ("", 0.0)

    def objectives(
        self,
        level: int,
        count: int,
        *,
        pair: Pair | None = None,
        polish: bool = False,
        insist: bool = False,
        rng: np.random.Generator | None = None,
    ) -> list[Objective]:
        """The similarity at up to `count` points, then any landmarks. See `Measure.polish`, and `Landmarks`."""
        pair = pair or self.pair
        objectives: list[Objective] = [Matching(pair, level, count, rng or self.rng, polish)]
        if self.landmarks:
            fixed, moving = pair.to_pair(self.landmarks[0]), pair.moving_to_pair(self.landmarks[1])
            stiffness = max(0.02 * self.pair.fixed.mass / len(fixed), 8 * (4 * 2**level) ** self.pair.ndim * insist)
            objectives.append(Landmarks(fixed, moving, stiffness, insist))
        return objectives

    def linear_fit(self, pair: Pair, level: int, count: int, *, rigid: bool, polish: bool = False) -> LinearFit:
        """A search for a change of `pair.linear`. `pair` is the run's own, or another view of its scans."""
        objectives = self.objectives(level, count, pair=pair, polish=polish)
        if not polish:
            few = objectives[0].points[:: -(-len(objectives[0].points) // 50)].copy()
            homes = pair.to_pair(self.home.then(pair.linear.inverse()).map_points(pair.to_world(few)))
            objectives.append(Tether(few, homes, _TETHER * pair.fixed.mass, 0.03 * pair.grid.size ** (1 / pair.ndim)))
        strained = lifted(np.linalg.inv(pair.grid.affine) @ pair.linear.matrix @ pair.grid.affine)[:3, :3]
        stiffness = 0.0 if rigid else _AFFINE_STIFFNESS * partial_view(pair) * (0.01 if polish else 1)
        return LinearFit(objectives, pair.ndim, 2**level, rigid=rigid, strained=strained, stiffness=stiffness)

    def evidence(self, pair: Pair, moved: Moved | None = None) -> float:
        """How much better than chance the pair fits under its linear transform, after the points have `moved`."""
        judge = Matching(pair, max(self.top - 1, 0), 4000, np.random.default_rng(self.settings.seed))
        positions = moved(judge.points) if moved else judge.points
        return max(judge.by_chance(positions) - judge.reestimate(positions), 0)

    def report(
        self, done: float, change: Callable[[], Transform | None], cost: float | None = None, name: str = ""
    ) -> None:
        """Tell the caller, some 20 times a second, that the stage is `done` (0 to 1) and would apply `change()` now.

        Without a `cost`, the similarity is measured at one level throughout, so that the values form one curve.
        """
        check_cancelled()
        name = name or self.stage
        recent = self._reported[0] == name and time.perf_counter() < self._reported[1] + _REPORT_INTERVAL_S
        if self.progress is None or (recent and done < 1):
            return
        pair, first = self.pair, change() or LinearTransform.identity(self.pair.ndim)
        if cost is None:
            probe = Matching(pair, 0, 3000, np.random.default_rng(0))
            cost = probe.reestimate(pair.to_pair(first.map_points(pair.to_world(probe.points))))
        shares = [_STAGE_SHARES[stage] for stage in self.settings.stages or ()]
        index = [str(stage) for stage in self.settings.stages or ()].index(self.stage)
        fraction = (sum(shares[:index]) + done * shares[index]) / sum(shares)
        self.progress(RegistrationProgress(name, fraction, cost, pair.transform(first)))
        self._reported = (name, time.perf_counter())
