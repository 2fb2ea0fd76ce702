"""Deforming each scan to the other, and reconciling the two after every search and refinement.

A similarity favours spreading what matches well. Run both ways, that bias largely cancels.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from napari_mmreg.parallel import map_items
from napari_mmreg.registration.bspline.folding import unfolded
from napari_mmreg.registration.bspline.lattice import Lattice
from napari_mmreg.registration.bspline.refine import Refinement
from napari_mmreg.registration.bspline.search import search
from napari_mmreg.registration.bspline.stiffness import Stiffness
from napari_mmreg.registration.bspline.tiles import matchings_of
from napari_mmreg.registration.bspline.tissue import Tissue
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.objective import Objective, sample_points, slopes_of
from napari_mmreg.registration.plan import Step

Output = TypeVar("Output")


class BothWays:
    """`forward` moves the fixed scan's points, from rest on control points `spacing` voxels apart.

    It is the only way unless the similarity asks for both.
    """

    def __init__(self, run: Context, spacing: float) -> None:
        self._run = run
        self._tissue: Tissue | None = None
        self._probes = sample_points(run.pair.fixed, run.top, 1000, run.rng)[0]
        self._lattices = [Lattice.at_rest(run.pair.shape, spacing, run.pair.ndim)] * (1 + run.pair.similarity.both_ways)

    @property
    def forward(self) -> Lattice:
        return self._lattices[0]

    def move(self, quantile: float) -> float:
        """How far the body moves, in voxels."""
        return float(np.quantile(np.linalg.norm(self.forward.moved(self._probes) - self._probes, axis=1), quantile))

    @property
    def slopes(self) -> np.ndarray:
        """The displacement's gradient across the body, over a span that is wide enough to pass over noise."""
        pair = self._run.pair
        return slopes_of(self.forward.moved, self._probes, 0.07 * pair.grid.size ** (1 / pair.ndim), pair.ndim)

    def _each_way(
        self, work: Callable[[Lattice, list[Objective], bool], Output], level: int, count: int, *, insist: bool
    ) -> list[Output]:
        """The ways share `count` points."""
        run, ways = self._run, len(self._lattices)
        rngs = run.rng.spawn(ways)
        run.pair.terms(level)  # which computes the channels that both need

        def one_way(way: int) -> Output:
            matchings = matchings_of(run.pair, level, count // ways, rngs[way])
            if self._tissue:
                for matching in matchings:
                    matching.discount(self._tissue.counted)
            objectives = run.with_landmarks(matchings, level, insist=insist, pair=run.pair)
            for objective in objectives if way else ():
                objective.reverse(self.forward.moved)
            return work(self._lattices[way], objectives, bool(way))

        return map_items(one_way, range(ways)[::-1])[::-1]

    def _reconcile(self) -> None:
        lattices = self._lattices
        if len(lattices) > 1:
            self._lattices = map_items(lambda way: unfolded(lattices[way].reconciled(lattices[1 - way])), (0, 1))
        else:
            self._lattices = [unfolded(self.forward)]

    def search(self, step: Step, *, first: bool) -> None:
        run, spacing = self._run, step.spacing_mm / self._run.pair.voxel_mm
        felt = Stiffness.of(step.prior, run.pair, None if first else self.slopes)

        def work(lattice: Lattice, objectives: list[Objective], backward: bool) -> Lattice:
            lattice = lattice.respaced(min(spacing, lattice.spacing))
            return search(run.pair, lattice, objectives, 2**step.level, spacing, felt, run.settings.solver)

        self._lattices = self._each_way(work, step.level, step.points, insist=False)
        self._reconcile()

    def refine(self, step: Step) -> Iterator[float]:
        """Yields the share that is done, whenever `forward` has moved. After level 0, only `forward` is left."""
        run, felt = self._run, Stiffness.of(step.prior, self._run.pair, self.slopes)
        rounds = 8 if run.landmarks else 2  # each draws the landmarks closer
        if not step.both_ways or (step.level == 0 and run.landmarks):  # reconciling would lose them again
            self._lattices = [self.forward]

        if felt.bone and self._tissue is None and not run.landmarks:  # the user's points outrank it
            self._tissue = Tissue(run.pair, self.forward, max(run.top - 1, 1))
        tissue = self._tissue

        def start(lattice: Lattice, objectives: list[Objective], backward: bool) -> Refinement:
            lattice = lattice.respaced(step.spacing_mm / run.pair.voxel_mm)
            return Refinement(
                lattice, objectives, felt, 2**step.level, tissue.around(lattice, backward=backward) if tissue else None
            )

        fits = self._each_way(start, step.level, step.points, insist=True)
        descents, count = [fit.rounds(rounds, step.descents) for fit in fits], rounds * step.descents
        stride = 1 if run.progress else count  # the ways wait for each other only to be shown
        # This thread takes the backward way, which is slower, since only a thread of the pool helps out when done.
        for done in range(0, count, stride):
            map_items(lambda descent: list(islice(descent, stride)), descents[::-1])
            self._lattices = [fit.lattice for fit in fits]
            yield done / count
        if step.level:
            self._reconcile()
        elif len(fits) > 1:
            self._lattices = [self.forward.reconciled(self._lattices[1])]
