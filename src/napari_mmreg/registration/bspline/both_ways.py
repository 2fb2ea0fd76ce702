"""Deforming each scan to the other, and reconciling the two after every search and refinement.

A similarity favours spreading what matches well. Context both ways, that bias largely cancels.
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
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.objective import Objective, sample_points

Output = TypeVar("Output")
_SEARCH_POINTS = 16_000
_ROUNDS, _ROUNDS_WITH_LANDMARKS = 2, 8
_STEPS, _BRISK_STEPS = 7, 4  # of each round


class BothWays:
    """`forward` moves the fixed scan's points, from rest on control points `spacing` voxels apart.

    It is the only way unless the similarity asks for both.
    """

    def __init__(self, run: Context, spacing: float) -> None:
        self._run, self._stiffness = run, Stiffness.of(run.pair, run.settings.smoothness)
        self._probes = sample_points(run.pair.fixed, run.top, 1000, run.rng)[0]
        self._lattices = [Lattice.at_rest(run.pair.shape, spacing, run.pair.ndim)] * (1 + run.pair.similarity.both_ways)

    @property
    def forward(self) -> Lattice:
        return self._lattices[0]

    @property
    def largest_move(self) -> float:
        """In voxels along an axis, outliers aside."""
        return float(np.quantile(np.abs(self.forward.moved(self._probes) - self._probes).max(1), 0.95))

    def _each_way(
        self, work: Callable[[Lattice, list[Objective]], Output], level: int, count: int, *, insist: bool
    ) -> list[Output]:
        """The ways share `count` points."""
        run, ways = self._run, len(self._lattices)
        rngs = run.rng.spawn(ways)
        run.pair.terms(level)  # which computes the channels that both need

        def one_way(way: int) -> Output:
            objectives = run.objectives(level, count // ways, insist=insist, rng=rngs[way])
            for objective in objectives if way else ():
                objective.reverse(self.forward.moved)
            return work(self._lattices[way], objectives)

        return map_items(one_way, range(ways)[::-1])[::-1]

    def _reconcile(self) -> None:
        lattices = self._lattices
        if len(lattices) > 1:
            self._lattices = map_items(lambda way: unfolded(lattices[way].reconciled(lattices[1 - way])), (0, 1))
        else:
            self._lattices = [unfolded(self.forward)]

    def search(self, level: int, spacing: float, *, first: bool) -> None:
        run = self._run
        felt = self._stiffness.at(level) if first else self._stiffness.adapted(self.forward, self._probes, level)

        def work(lattice: Lattice, objectives: list[Objective]) -> Lattice:
            lattice = lattice.respaced(min(spacing, lattice.spacing))
            return search(run.pair, lattice, objectives, 2**level, spacing, felt, run.settings.solver)

        self._lattices = self._each_way(work, level, _SEARCH_POINTS, insist=False)
        self._reconcile()

    def refine(self, level: int, spacing: float, count: int) -> Iterator[float]:
        """Yields the share that is done, whenever `forward` has moved. After level 0, only `forward` is left."""
        felt = self._stiffness.adapted(self.forward, self._probes, level)
        rounds = _ROUNDS_WITH_LANDMARKS if self._run.landmarks else _ROUNDS
        if level == 0 and self._run.landmarks:  # reconciling would lose them again
            self._lattices = [self.forward]

        def start(lattice: Lattice, objectives: list[Objective]) -> Refinement:
            return Refinement(lattice.respaced(spacing), objectives, felt, 2**level)

        fits = self._each_way(start, level, count, insist=True)
        steps = _BRISK_STEPS if self.forward.ndim == 3 and self._run.pair.similarity.brisk else _STEPS
        descents = [fit.rounds(rounds, steps) for fit in fits]
        stride = 1 if self._run.progress else rounds * steps  # the ways wait for each other only to be shown
        # This thread takes the backward way, which is slower, since only a thread of the pool helps out when done.
        for step in range(0, rounds * steps, stride):
            map_items(lambda descent: list(islice(descent, stride)), descents[::-1])
            self._lattices = [fit.lattice for fit in fits]
            yield step / (rounds * steps)
        if level:
            self._reconcile()
        elif len(fits) > 1:
            self._lattices = [self.forward.reconciled(self._lattices[1])]
