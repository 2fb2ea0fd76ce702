"""The deformable stage on B-splines: the discrete search at the coarse levels, then refinement down to the finest."""

from functools import partial

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Transform
from napari_mmreg.registration.folding import faded_out, unfolded
from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.registration.objective import nearby_points, sample_points
from napari_mmreg.registration.refine import Refinement
from napari_mmreg.registration.run import Run
from napari_mmreg.registration.search import search
from napari_mmreg.registration.stiffness import Stiffness

MAX_CONTROL_POINTS = 4_000_000
# Each search's number of levels below the coarsest, and that level's voxels between its control points.
_SEARCHES = {2: ((0, 6), (0, 6), (1, 8)), 3: ((0, 3), (0, 3), (1, 4))}
_SEARCH_POINTS = 16_000
_POINTS_PER_CELL = 22
_DENSE_PIXELS = 1_500_000
_ROUNDS, _STEPS = 2, 6


def deform(run: Run) -> Transform:
    """The deformation to apply before `run.pair.transform()`."""
    pair, settings, finest = run.pair, run.settings, _finest_spacing(run)
    stiffness, lattice = Stiffness.of(pair, settings.smoothness), Lattice.at_rest(pair.shape, 4 * 2**run.top, pair.ndim)
    probes = sample_points(pair.fixed, run.top, 1000, run.rng)[0]

    searches = _SEARCHES[pair.ndim]
    for index, (down, size) in enumerate(searches):
        level = max(run.top - down, 0)
        spacing = max(size * 2**level, finest)
        felt = stiffness.adapted(lattice, probes, level) if index else stiffness.at(level)
        lattice = lattice.respaced(max(min(spacing, lattice.spacing), finest))
        objectives = run.objectives(level, _SEARCH_POINTS)
        lattice = unfolded(search(pair, lattice, objectives, 2**level, spacing, felt, settings.solver))
        run.report(0.3 * (index + 1) / len(searches), partial(lattice.in_world, pair.grid))

    refinements, rounds = _refinements(run.top, finest), _ROUNDS * (3 if run.landmarks else 1)
    first_finest = [level for level, _, _ in refinements].index(0)
    for index, (level, spacing, cell) in enumerate(refinements):
        if index == first_finest:
            pair.hand_over(nearby_points(pair, run.rng), lattice.moved)
        cells = pair.fixed.mass / max(cell, _sparseness(pair.grid) * min(cell, 4)) ** pair.ndim
        objectives = run.objectives(level, int(_POINTS_PER_CELL * cells), insist=True)
        fit = Refinement(lattice.respaced(spacing), objectives, stiffness.adapted(lattice, probes, level), 2**level)
        for step, _ in enumerate(fit.rounds(rounds, _STEPS)):
            done = (index + step / (rounds * _STEPS)) / len(refinements)
            run.report(0.3 + 0.7 * done, partial(fit.lattice.in_world, pair.grid))
        lattice = fit.lattice
    return faded_out(lattice).in_world(pair.grid)


def _sparseness(grid: Grid) -> float:
    """How much further apart the finest control points and samples lie, lest a huge 2D scan cost more than 3D."""
    return max(1.0, (grid.size / _DENSE_PIXELS) ** 0.5) if grid.ndim == 2 else 1.0


def _finest_spacing(run: Run) -> float:
    """In voxels of the working grid."""
    grid, wanted_mm = run.pair.grid, run.settings.grid_spacing_mm
    spacing = wanted_mm / grid.spacing_mm[0] if wanted_mm else run.pair.similarity.grid_voxels * _sparseness(grid)
    if grid.size / spacing**grid.ndim > MAX_CONTROL_POINTS:
        raise InputError(f"a grid spacing of {wanted_mm} mm needs too many control points; raise it")
    return spacing


def _refinements(top: int, finest: float) -> list[tuple[int, float, float]]:
    """Each refinement's level, its control points' spacing, and the side of the cells that count its points."""
    coarse = [(level, max(4 * 2**level, finest), 4 * 2**level) for level in range(top - 1, 0, -1)]
    return [*coarse, (0, finest, 4)] if finest >= 3 else [*coarse, (0, 4, 4), (0, finest, 2.9)]
