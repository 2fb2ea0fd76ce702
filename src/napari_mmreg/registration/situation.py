"""Choosing the simplest account of two scans that the evidence supports."""

from typing import NamedTuple

import numpy as np

from napari_mmreg.registration.bspline.both_ways import BothWays
from napari_mmreg.registration.bspline.stiffness import broad_slopes
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.evidence import CLEAR, Evidence, evidence
from napari_mmreg.registration.objective import Moved
from napari_mmreg.registration.settings import Situation
from napari_mmreg.similarity.pair import Pair

_FREE_GAIN = 0.13  # the share of their agreement that rigid things gain by bending to noise and a modality's quirks
_FREE_MOVE = 0.011  # and the share of their size that they move by
_PLAIN_GAIN = 0.06  # in fine detail, which neither can explain
_SLIGHT_MM = 5.0, 2.5  # a pose and a bend that faint evidence is as likely to get wrong as right
_OWN_VOLUMES = 0.13  # the most that a person's local volumes vary by, as a standard deviation
_OWN_DETAIL = 0.62  # the least share of their coarse agreement that a person's scans keep in fine detail


class Agreements(NamedTuple):
    """The evidence at the level that the coarse fits end on, and at the next finer one, which they never saw."""

    coarse: Evidence
    fine: Evidence

    @classmethod
    def of(cls, run: Context, moved: Moved | None = None) -> "Agreements":
        return cls(*(evidence(run.pair, max(run.top - 1, 1) - down, moved) for down in (0, 1)))


def lead_to_leave(pair: Pair, move_mm: float, *, bending: bool) -> float:
    """The standard errors that a move needs, from an alignment that the scans came with and that they match under."""
    return CLEAR * (3 if pair.share_frame else 2 if move_mm < _SLIGHT_MM[bending] else 1)


def bends(pair: Pair, ways: BothWays, still: Agreements, bent: Agreements, *, as_they_lie: bool) -> bool:
    """Whether a deformation gains more, or moves further, than it would between scans of something rigid."""
    lead = bent.fine.lead_over(still.fine)
    move = float(np.median(np.linalg.norm(ways.forward.moved(ways.probes) - ways.probes, axis=1)))
    needed = lead_to_leave(pair, move * pair.voxel_mm, bending=True) if as_they_lie else CLEAR
    # Neighbouring sections share no fine detail. Where scans do, it must confirm a fit that never saw it.
    if lead < needed and (still.fine.significance > 2 * CLEAR or as_they_lie):
        return False
    far = move > _FREE_MOVE * pair.grid.size ** (1 / pair.ndim)
    return (
        bent.coarse.agreement > (1 + _FREE_GAIN) * still.coarse.agreement
        or bent.fine.agreement > still.fine.agreement + _PLAIN_GAIN
        or (far and lead > 2 * CLEAR)
    )


def whose(ways: BothWays, bent: Agreements, pair: Pair) -> tuple[Situation, str]:
    """One person or two, and why."""
    if pair.share_frame:
        return "same-person", "The scans share a frame of reference, and bending improves the match."
    volumes = pair.swelling * np.linalg.det(broad_slopes(ways.forward, ways.probes) + np.eye(ways.forward.ndim))
    spread = float(np.sqrt(np.mean((volumes - 1) ** 2)))
    if spread <= _OWN_VOLUMES:
        return "same-person", f"Bending improves the match, and changes local volumes by only about {spread:.0%}."
    if bent.fine.agreement >= _OWN_DETAIL * bent.coarse.agreement:
        return "same-person", "Bending improves the match, and then even fine detail agrees."
    return "two-people", f"Local volumes differ by about {spread:.0%}, and after bending fine detail still differs."
