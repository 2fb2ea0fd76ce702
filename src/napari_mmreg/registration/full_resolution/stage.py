"""Improving a finished alignment on ever finer voxels, for as long as they tell more than the coarser ones did."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_mmreg.registration.bspline.folding import faded_out
from napari_mmreg.registration.bspline.lattice import Lattice
from napari_mmreg.registration.bspline.refine import Refinement
from napari_mmreg.registration.bspline.stiffness import Stiffness
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.course import Outcome, align
from napari_mmreg.registration.evidence import CLEAR, Evidence
from napari_mmreg.registration.full_resolution.closeup import FEW_WINDOWS, Closeup, Places
from napari_mmreg.registration.linear import fit as linear
from napari_mmreg.registration.objective import Landmarks, Moved, Objective
from napari_mmreg.registration.plan import make_plan
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.registration.settings import STAGES
from napari_mmreg.similarity.classic import Classic

_PROMISING = 0.25  # of the coarser windows' precision: misalignment alone can hide the rest
_VOXELS_PER_WINDOW, _MOST_WINDOWS = 256, 200_000
_PLAIN_GAIN = 0.08  # in the mean squared correlation; real scans of something rigid gain up to 0.07 by bending
_DESCENTS = 8


def finer_voxels_mm(run: Context) -> list[float]:
    """The sizes to finish at, by halving down to the scans' own. None unless the working grid's cap hid some."""
    pair = run.pair
    if pair.similarity != Classic("auto") or run.settings.deformation != "bspline":
        return []
    images = pair.fixed.volume.source, pair.moving.volume.source
    own_mm = max(float(np.sort(image.grid.spacing_mm)[-2]) for image in images if image)
    if pair.voxel_mm < 1.001 * own_mm:
        return []
    return [own_mm * 2**level for level in range(max(int(np.log2(pair.voxel_mm / own_mm / 0.75)), 1))][::-1]


def finish(
    run: Context, outcome: Outcome, *, as_they_lie: bool, progress: Callable[[RegistrationProgress], None]
) -> Outcome:
    """The outcome, improved if it can be. Scans that were left `as_they_lie` move only if they plainly bend."""
    pair, sizes, alignment = run.pair, finer_voxels_mm(run), _Alignment(run, outcome)
    coarser, finished = Closeup(pair, None, alignment.moved, alignment.rng), []
    alignment.try_bending(coarser)

    def report(index: int, done: float) -> None:
        so_far = pair.transform(alignment.outcome.deformation)
        progress(RegistrationProgress("full resolution", (index + done) / len(sizes), None, so_far))

    for index, size_mm in enumerate(sizes):
        report(index, 0)
        closeup = Closeup(pair, size_mm, alignment.moved, alignment.rng)
        if closeup.precision(alignment.moved) <= _PROMISING * coarser.precision(alignment.moved):
            break
        alignment.try_bending(closeup)
        if (alignment.lattice or not as_they_lie) and alignment.improve(closeup, coarser, partial(report, index)):
            finished.append(size_mm)
        coarser = closeup
    plan = alignment.outcome.plan.model_copy(update={"finished_mm": tuple(finished)})
    return alignment.outcome._replace(plan=plan)


class _Alignment:
    """What is applied before the pair's linear transform, and the ways to improve either."""

    def __init__(self, run: Context, outcome: Outcome) -> None:
        self._run, self._pair, self.rng = run, run.pair, np.random.default_rng(run.settings.seed)
        self._start_from(outcome)

    def _start_from(self, outcome: Outcome) -> None:
        pair, self.outcome = self._pair, outcome
        bent = outcome.plan if outcome.deformation else make_plan(pair, self._run.settings, "same-person", STAGES)
        self._stiffness = Stiffness.of(bent.refinements[-1].prior, pair, None)
        self._rest = Lattice.at_rest(pair.shape, bent.refinements[-1].spacing_mm / pair.voxel_mm, pair.ndim)
        self.lattice = self._rest.fitted_to(pair.as_moved(outcome.deformation)) if outcome.deformation else None

    @property
    def moved(self) -> Moved:
        return self.lattice.moved if self.lattice else np.copy

    def try_bending(self, closeup: Closeup) -> None:
        """Run the deformable stage after all if the windows gain plainly, as even a slight bend lets them."""
        if self.lattice or not self._run.settings.may_deform:
            return
        fitted, held = self._split(closeup.scatter(2 * FEW_WINDOWS))
        spacing = max(self._rest.spacing, (self._pair.fixed.mass / FEW_WINDOWS) ** (1 / self._pair.ndim))
        bent = self._bent(closeup, fitted, Lattice.at_rest(self._pair.shape, spacing, self._pair.ndim))
        if closeup.windows(held, bent.moved).estimate() > closeup.windows(held, self.moved).estimate() + _PLAIN_GAIN:
            settings = self._run.settings.model_copy(update={"stages": ("deformable",)})
            deformation, plan, reason = align(replace(self._run, settings=settings, progress=None))
            plan = plan.model_copy(update={"stages": self.outcome.plan.stages + plan.stages})
            self._start_from(Outcome(deformation, plan, reason))

    def improve(self, closeup: Closeup, coarser: Closeup, report: Callable[[float], None]) -> bool:
        """Fit to the closeup. Keep the fit if it is clearly better, and its windows then tell more than the coarser."""
        pair, lattice = self._pair, None
        count = np.clip(pair.fixed.mass / closeup.cell / _VOXELS_PER_WINDOW, 2 * FEW_WINDOWS, _MOST_WINDOWS)
        places = closeup.scatter(int(count))
        if self.lattice:
            fitted, places = self._split(places)
            lattice = self._bent(closeup, fitted, self._rest, report)
            if not self._run.landmarks and not self._run.settings.grid_spacing_mm:
                lattice = _smoothest(lattice, lambda other: closeup.windows(places, other.moved).evidence())
            moved: Moved = lattice.moved
        else:  # so few parameters cannot fit chance, and nothing need be held out
            rigid = "affine" not in self.outcome.plan.stages
            fit = linear.LinearFit(self._objectives(closeup, places), pair.ndim, closeup.voxel.max(), rigid=rigid)
            for _ in fit.rounds(1, _DESCENTS, 0.001):
                report(0.8)
            moved = partial(linear.moved, matrix := np.linalg.inv(fit.matrix))
        after, before = (closeup.windows(places, way).evidence() for way in (moved, self.moved))
        if after.lead_over(before) <= CLEAR or closeup.precision(moved) <= coarser.precision(moved):
            return False
        if lattice:
            self.lattice = lattice
            self.outcome = self.outcome._replace(deformation=faded_out(lattice).in_world(pair.grid))
        else:
            pair.linear = pair.in_world(matrix).then(pair.linear)
        return True

    def _split(self, places: Places) -> tuple[Places, Places]:
        """Hold out every eighth block, of a control point's cell or two windows, so that no fit sees its voxels."""
        side = max(self._rest.spacing, 2 * np.ptp(places.points[0], axis=0).max())
        held = (places.points[:, 0] / side).astype(int) @ [5, 3, 1] % 8 == 0
        return places.only(~held), places.only(held)

    def _objectives(self, closeup: Closeup, places: Places) -> list[Objective]:
        """The windows, and springs that hold any landmarks as they are met now."""
        windows: Any = closeup.windows(places, self.moved)  # like a `Matching`, they count for less near a landmark
        _, *springs = self._run.with_landmarks([windows], 0, insist=bool(self.lattice), pair=self._pair)
        finer = float(closeup.voxel.max()) ** -3
        return [windows, *(Landmarks(one.points, one.points, finer * float(one.weights[0]), False) for one in springs)]

    def _bent(
        self, closeup: Closeup, places: Places, rest: Lattice, report: Callable[[float], None] = lambda done: None
    ) -> Lattice:
        """The alignment so far, after the inverse of the small move by which the windows find their places.

        The prior is on that move, so where the windows tell nothing, what the working grid showed stands.
        """
        fit = Refinement(rest, self._objectives(closeup, places), self._stiffness, float(closeup.voxel.max()))
        for done, _ in enumerate(fit.rounds(1, _DESCENTS)):
            report(0.8 * (done + 1) / _DESCENTS)

        def moved(points: np.ndarray) -> np.ndarray:
            near = 2 * points - fit.lattice.moved(points)
            return self.moved(near + points - fit.lattice.moved(near))

        return rest.fitted_to(moved)


def _smoothest(lattice: Lattice, weigh: Callable[[Lattice], Evidence]) -> Lattice:
    """The deformation on the fewest control points that do not match clearly worse. Closer ones only follow noise."""
    chosen, best = lattice, weigh(lattice)
    while 1.5 * chosen.spacing < max(lattice.shape) / 4:
        found = weigh(smoother := lattice.respaced(1.5 * chosen.spacing))
        if best.lead_over(found) > CLEAR:
            break
        chosen, best = smoother, max(best, found, key=lambda evidence: evidence.agreement)
    return chosen
