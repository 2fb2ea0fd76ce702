"""Whether an alignment deserves trust, whichever tool made it."""

import threading
from dataclasses import dataclass

import numpy as np

from napari_mmreg.geometry import Image, Transform
from napari_mmreg.parallel import job
from napari_mmreg.registration.evidence import evidence
from napari_mmreg.registration.objective import overlap_share, sample_points
from napari_mmreg.registration.settings import Situation
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair

NO_MATCH = (
    "The scans do not match under this alignment. Check that they show the same part of the body; if they do, give "
    "landmarks or an initial transform."
)


@dataclass(frozen=True)
class Verdict:
    reasons: tuple[str, ...]
    """Why not to trust the alignment, and what to try, in plain sentences."""
    score: float
    """How well the scans support it. Lower is more doubtful."""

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
    """The verdict that `register` gives its own results, for any transform from `fixed` to `moving`."""
    with job(cancel):
        pair = Pair(fixed, moving, named("mind"), fixed_mask=fixed_mask, moving_mask=moving_mask)
        points = pair.to_world(sample_points(pair.fixed, 1, 1000, np.random.default_rng(0))[0])
        pair.follow(points, transform.map_points(points))
        if overlap_share(pair, 1) < 0.01:
            return Verdict((NO_MATCH,), 0.0)
        rest = transform.then(pair.linear.inverse())
        found = evidence(pair, 1, lambda at: pair.to_pair(rest.map_points(pair.to_world(at))))
    return Verdict((NO_MATCH,) * (found.agreement < 0.04), found.agreement)
