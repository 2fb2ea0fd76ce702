"""Choosing the simplest account of two scans that the evidence supports."""

import numpy as np

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration.bspline.both_ways import BothWays
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import CLEAR, FIRM, evidence
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.registration.settings import Situation

_FREE_GAIN = 1.28  # what rigid things gain in the odds of agreeing, by bending to noise and to a modality's quirks
_SLIGHT_MM = 1.5  # a bend that faint evidence is as likely to get wrong as right
OWN_VOLUMES = 0.12
"""The most that one person's volumes differ by between scans, be it the whole body's or, on average, its parts'."""
_OWN_DETAIL = 0.62  # the least share of their coarse agreement that a person's scans keep in fine detail


def match_as_they_lie(run: Context, given: LinearTransform, lead: float = FIRM) -> bool:
    """Whether the scans match under the alignment that they came with, and the fit is not `lead` errors better."""
    pair, fitted = run.pair, run.pair.linear
    back, probes = (
        pair.as_moved(given.then(fitted.inverse())),
        sample_points(pair.fixed, run.top, 200, np.random.default_rng(0))[0],
    )
    # Two poses that are well over a coarse voxel apart cannot both match.
    if run.landmarks or np.median(np.linalg.norm(back(probes) - probes, axis=1)) > 1.5 * 2**run.top:
        return False
    before = evidence(pair, level := run.judged_level, back)
    return (
        before.significance > 2 * CLEAR
        and evidence(pair, level).lead_over(before) < lead
        and evidence(pair, 0).lead_over(evidence(pair, 0, back)) < lead
    )


def bends(run: Context, trial: BothWays, *, as_they_lie: bool) -> bool:
    """Whether a broad deformation gains more than it would between scans of something rigid, over all levels."""
    pair, levels = run.pair, range(max(run.judged_level, 1) + 1)
    still, bent = ([evidence(pair, level, moved) for level in levels] for moved in (None, trial.forward.moved))
    # To leave an alignment that is vouched for, or for next to nothing, detail that the trial never saw must agree.
    doubtful = as_they_lie and (pair.share_frame or trial.move(0.5) * pair.voxel_mm < _SLIGHT_MM)
    if doubtful and bent[0].lead_over(still[0]) < FIRM:
        return False
    before, after = (np.mean([found.agreement for found in each]) for each in (still, bent))
    return bool(after * (1 - before) > _FREE_GAIN * before * (1 - after))


def whose(run: Context, ways: BothWays) -> tuple[Situation, str]:
    """One person or two, and why."""
    pair, level = run.pair, max(run.judged_level, 1)
    if pair.share_frame:
        return "same-person", "The scans share a frame of reference, and bending improves the match."
    volumes = pair.swelling * np.linalg.det(ways.slopes + np.eye(pair.ndim))
    spread = float(np.sqrt(np.mean((volumes - 1) ** 2)))
    if spread <= OWN_VOLUMES:
        return "same-person", f"Bending improves the match, and changes local volumes by only about {spread:.0%}."
    coarse, fine = (evidence(pair, level - down, ways.forward.moved).agreement for down in (0, 1))
    if fine >= _OWN_DETAIL * coarse:
        return "same-person", "Bending improves the match, and then even fine detail agrees."
    return "two-people", f"Local volumes differ by about {spread:.0%}, and after bending fine detail still differs."
