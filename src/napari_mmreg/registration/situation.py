"""Choosing the simplest account of two scans that the evidence supports."""

import numpy as np

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.parallel import map_items
from napari_mmreg.registration.bspline.both_ways import BothWays
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import CLEAR, FIRM, compared, evidence
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.registration.settings import Situation
from napari_mmreg.similarity.classic import MIND

_FREE_GAIN = 1.28  # what rigid things gain in the odds of agreeing, by bending to noise and to a modality's quirks
_SLIGHT_MM = 1.5  # a bend that faint evidence is as likely to get wrong as right
_FAR_MM = 11  # scans that a scanner or a navigation has aligned are seldom further off
OWN_VOLUMES = 0.12
"""The most that one person's volumes differ by between scans, be it the whole body's or, on average, its parts'."""
_OWN_DETAIL = 0.62  # the least share of their coarse agreement that a person's scans keep in fine detail


def match_as_they_lie(run: Context, given: LinearTransform, *, vouched: bool) -> bool:
    """Whether the scans match under the alignment that they came with, and the fit is not clearly better.

    To leave an alignment that is `vouched` for takes a firm lead.
    """
    pair, fitted = run.pair, run.pair.linear
    back, probes = (
        pair.as_moved(given.then(fitted.inverse())),
        sample_points(pair.fixed, run.top, 200, np.random.default_rng(0))[0],
    )
    move_mm = np.median(np.linalg.norm(back(probes) - probes, axis=1)) * pair.voxel_mm
    match = 1.5 * FIRM if move_mm > _FAR_MM else 2 * CLEAR
    lead = FIRM if vouched else 2 * CLEAR
    before, after = compared(pair, run.judged_level, back, None)
    if run.landmarks or before.significance <= match or after.lead_over(before) >= lead:
        return False
    before, after = compared(pair, 0, back, None)
    return after.lead_over(before) < lead


def bends(run: Context, trial: BothWays, *, as_they_lie: bool) -> bool:
    """Whether a broad deformation gains more than it would between scans of something rigid, over all levels."""
    pair, levels = run.pair, range(max(run.judged_level, 1) + 1)
    pair.term(MIND, 0)  # which describes the scans, before two threads ask for it
    still, bent = zip(*map_items(lambda level: compared(pair, level, None, trial.forward.moved), levels), strict=True)
    # To leave an alignment that is vouched for, or for next to nothing, detail that the trial never saw must agree.
    doubtful = as_they_lie and (pair.share_frame or trial.move(0.5) * pair.voxel_mm < _SLIGHT_MM)
    if doubtful and bent[0].lead_over(still[0]) < FIRM:
        return False
    before, after = (np.mean([found.agreement for found in each]) for each in (still, bent))
    return bool(after * (1 - before) > _FREE_GAIN * before * (1 - after))


def fine_agreement(run: Context, ways: BothWays) -> float:
    """At the level below the judged one."""
    return evidence(run.pair, max(run.judged_level - 1, 0), ways.forward.moved).agreement


def whose(run: Context, ways: BothWays, fine: float) -> tuple[Situation, str]:
    """One person or two, and why. `fine` is the `fine_agreement`."""
    pair = run.pair
    if pair.share_frame:
        return "same-person", "The scans share a frame of reference, and bending improves the match."
    volumes = pair.swelling * np.linalg.det(ways.slopes + np.eye(pair.ndim))
    spread = float(np.sqrt(np.mean((volumes - 1) ** 2)))
    if spread <= OWN_VOLUMES:
        return "same-person", f"Bending improves the match, and changes local volumes by only about {spread:.0%}."
    if fine >= _OWN_DETAIL * evidence(pair, max(run.judged_level, 1), ways.forward.moved).agreement:
        return "same-person", "Bending improves the match, and then even fine detail agrees."
    return "two-people", f"Local volumes differ by about {spread:.0%}, and after bending fine detail still differs."
