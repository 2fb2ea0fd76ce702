"""What the stages of one registration share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from napari_mmreg.geometry import LinearTransform, Transform
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.registration.evidence import evidence
from napari_mmreg.registration.objective import Landmarks, Matching, Moved, Objective, nearby_points
from napari_mmreg.registration.plan import coarsest_level
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.registration.settings import RegistrationSettings, Stage
from napari_mmreg.similarity.pair import Pair

_OUTRANKED_VOXELS = 10
_REPORT_INTERVAL_S = 0.05
_SHARES = {"rigid": (0, 0.3), "affine": (0.3, 0.4), "deformable": (0.4, 1)}


@dataclass
class Context:
    pair: Pair
    settings: RegistrationSettings
    landmarks: tuple[np.ndarray, np.ndarray] | None = None
    progress: Callable[[RegistrationProgress], None] | None = None
    stage: Stage = "rigid"
    posed: bool = False
    """Whether landmarks or the global search chose the pose."""
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.settings.seed)
        self.top = coarsest_level(self.pair)
        self.judged_level = max(self.top - 1, 0)
        """Where poses and results are weighed: fine enough to tell them apart, and coarse enough for two people."""
        self._reported, self._fraction = ("", 0.0), 0.0

    def objectives(
        self,
        level: int,
        count: int,
        *,
        pair: Pair | None = None,
        polish: bool = False,
        insist: bool = False,
    ) -> list[Objective]:
        """The similarity at up to `count` points, then any landmarks. See `Measure.polish`, and `Landmarks`."""
        pair = pair or self.pair
        return self.with_landmarks([Matching(pair, level, count, self.rng, polish)], level, insist=insist, pair=pair)

    def with_landmarks(self, matchings: list[Matching], level: int, *, insist: bool, pair: Pair) -> list[Objective]:
        if not self.landmarks:
            return list(matchings)
        fixed, moving = pair.to_pair(self.landmarks[0]), pair.moving_to_pair(self.landmarks[1])
        # Near a landmark the user outranks the images, which would otherwise pull it into a fold.
        for matching in matchings if insist else ():
            matching.discount(lambda at: np.clip((KDTree(fixed).query(at)[0] / _OUTRANKED_VOXELS) ** 2, 1e-3, 1))
        stiffness = max(0.02 * self.pair.fixed.mass / len(fixed), 8 * (4 * 2**level) ** self.pair.ndim * insist)
        return [*matchings, Landmarks(fixed, moving, stiffness, insist)]

    def hand_over(self, moved: Moved) -> None:
        """Let the similarity learn from the alignment so far, for the finest level."""
        self.pair.hand_over(nearby_points(self.pair, self.rng), moved)

    def finish(self, deformation: Transform | None) -> None:
        self._fraction = 1.0
        self.report(1.0, lambda: deformation)

    def report(self, done: float, change: Callable[[], Transform | None], name: str = "") -> None:
        """Tell the caller, some 20 times a second, that the stage is `done` (0 to 1) and would apply `change()` now.

        The cost is minus the agreement, at one level throughout, so that the values form one curve.
        """
        check_cancelled()
        name = name or self.stage
        recent = self._reported[0] == name and time.perf_counter() < self._reported[1] + _REPORT_INTERVAL_S
        if self.progress is None or (recent and done < 1):
            return
        pair, first = self.pair, change() or LinearTransform.identity(self.pair.ndim)
        # A search tries every turn, under which the descriptors that there are would say nothing.
        cost = (
            None
            if name == "search"
            else -evidence(pair.as_described(), self.judged_level, pair.as_moved(first)).agreement
        )
        start, stop = _SHARES[self.stage]
        self._fraction = max(self._fraction, start + done * (stop - start))
        self.progress(RegistrationProgress(name, self._fraction, cost, pair.transform(first)))
        self._reported = (name, time.perf_counter())
