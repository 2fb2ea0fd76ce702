"""The deformable stage on B-splines: the discrete search at the coarse levels, then refinement down to the finest."""

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Transform
from napari_mmreg.registration.folding import faded_out, unfolded
from napari_mmreg.registration.lattice import Lattice
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.registration.refine import Refinement
from napari_mmreg.registration.run import Run
from napari_mmreg.registration.search import search
from napari_mmreg.registration.stiffness import Stiffness

MAX_CONTROL_POINTS = 4_000_000
# Each search's number of levels below the coarsest, and that level's voxels between its control points.
_SEARCHES = {2: ((0, 6), (0, 6), (1, 8)), 3: ((0, 3), (0, 3), (1, 4))}
_SEARCH_POINTS = 12_000
_POINTS_PER_CELL = 18
_ROUNDS, _STEPS = 2, 6


def deform(run: Run) -> Transform:
    """The deformation to apply before `run.pair.transform()`."""
    pair, settings = run.pair, run.settings
    finest = (
        settings.grid_spacing_mm / pair.grid.spacing_mm[0] if settings.grid_spacing_mm else pair.similarity.grid_voxels
    )
    if pair.grid.size / finest**pair.ndim > MAX_CONTROL_POINTS:
        raise InputError(f"a grid spacing of {settings.grid_spacing_mm} mm needs too many control points; raise it")
    searches = [(max(run.top - down, 0), size) for down, size in _SEARCHES[pair.ndim]]
    levels = [(level, max(4 * 2**level, finest)) for level in range(max(run.top - 1, 0), -1, -1)]
    if finest < 4:
        levels.append((0, finest))
    stiffness, lattice = Stiffness.of(pair, settings.smoothness), Lattice.at_rest(pair.shape, 4 * 2**run.top, pair.ndim)
    probes = sample_points(pair.fixed, run.top, 1000, run.rng)[0]

    def show(done: float, lattice: Lattice) -> None:
        run.report(done, lambda: lattice.in_world(pair.grid))

    for index, (level, size) in enumerate(searches):
        spacing, felt = (
            max(size * 2**level, finest),
            stiffness.adapted(lattice, probes, level) if index else stiffness.at(level),
        )
        lattice = lattice.respaced(max(min(spacing, lattice.spacing), finest))
        lattice = unfolded(
            search(pair, lattice, run.objectives(level, _SEARCH_POINTS), 2**level, spacing, felt, settings.solver)
        )
        show(0.3 * (index + 1) / len(searches), lattice)
    for index, (level, spacing) in enumerate(levels):
        count = int(pair.fixed.mass / min(spacing, 4 * 2**level) ** pair.ndim * _POINTS_PER_CELL)
        objectives = run.objectives(level, count, insist=True)
        fit = Refinement(lattice.respaced(spacing), objectives, stiffness.adapted(lattice, probes, level), 2**level)
        rounds = _ROUNDS * (3 if run.landmarks else 1)
        for step, _ in enumerate(fit.rounds(rounds, _STEPS)):
            show(0.3 + 0.7 * (index + step / (rounds * _STEPS)) / len(levels), fit.lattice)
        lattice = fit.lattice
    return faded_out(lattice).in_world(pair.grid)
