"""What the stages of one registration share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_mmreg.geometry import Transform
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.registration.objective import Landmarks, Matching, Objective
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.registration.settings import RegistrationSettings
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.tune import P

_COARSEST_VOXELS = {2: 3000, 3: 12000}
_REPORT_INTERVAL_S = 0.05
_STAGE_SHARES = {"rigid": 2, "affine": 1, "deformable": 4}


@dataclass
class Run:
    pair: Pair
    settings: RegistrationSettings
    landmarks: tuple[np.ndarray, np.ndarray] | None
    progress: Callable[[RegistrationProgress], None] | None
    warnings: list[str] = field(default_factory=list)
    stage: str = ""

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.settings.seed)
        self.top = max(0, round(np.log2(self.pair.grid.size / _COARSEST_VOXELS[self.pair.ndim]) / self.pair.ndim))
        """The coarsest level."""
        self._reported = ("", 0.0)

    def objectives(self, level: int, count: int, *, polish: bool = False, insist: bool = False) -> list[Objective]:
        """The similarity at up to `count` points, then any landmarks. See `Measure.polish`, and `Landmarks`."""
        objectives: list[Objective] = [Matching(self.pair, level, count, self.rng, polish)]
        if self.landmarks:
            fixed, moving = self.pair.to_pair(self.landmarks[0]), self.pair.moving_to_pair(self.landmarks[1])
            stiffness = max(
                0.02 * self.pair.fixed.mass / len(fixed), P("lms", 8) * (4 * 2**level) ** self.pair.ndim * insist
            )
            objectives.append(Landmarks(fixed, moving, stiffness, insist))
        return objectives

    def report(self, done: float, change: Callable[[], Transform], cost: float | None = None, name: str = "") -> None:
        """Tell the caller, some 20 times a second, that the stage is `done` (0 to 1) and would apply `change()` now.

        Without a `cost`, the similarity is measured at one level throughout, so that the values form one curve.
        """
        check_cancelled()
        name = name or self.stage
        recent = self._reported[0] == name and time.perf_counter() < self._reported[1] + _REPORT_INTERVAL_S
        if self.progress is None or (recent and done < 1):
            return
        pair, first = self.pair, change()
        if cost is None:
            probe = Matching(pair, min(1, self.top), 3000, np.random.default_rng(0))
            world = pair.grid.to_world(probe.points[:, 3 - pair.ndim :])
            cost = probe.reestimate(pair.to_pair(first.map_points(world)))
        shares = [_STAGE_SHARES[stage] for stage in self.settings.stages]
        index = [str(stage) for stage in self.settings.stages].index(self.stage)
        fraction = (sum(shares[:index]) + done * shares[index]) / sum(shares)
        self.progress(RegistrationProgress(name, fraction, cost, pair.transform(first)))
        self._reported = (name, time.perf_counter())
