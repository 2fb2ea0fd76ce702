"""The deformable stage on B-splines: the discrete search at the coarse levels, then refinement down to the finest."""

from functools import partial

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Transform
from napari_mmreg.preparation.intensity import blurrier_side
from napari_mmreg.registration.bspline.both_ways import BothWays
from napari_mmreg.registration.bspline.folding import faded_out
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.objective import nearby_points

MAX_CONTROL_POINTS = 4_000_000
# Each search's number of levels below the coarsest, and that level's voxels between its control points.
_SEARCHES = {2: ((0, 6), (0, 6), (1, 8)), 3: ((0, 3), (0, 3), (1, 4))}
_POINTS_PER_CELL = 22
_BLURRED_SPACING = 8  # a scan like PET shows no finer motion
_DENSE_PIXELS = 1_500_000


def deform(run: Context) -> Transform:
    """The deformation to apply before `run.pair.transform()`."""
    pair, finest = run.pair, _finest_spacing(run)
    ways = BothWays(run, max(4 * 2**run.top, finest))
    searches, refinements = _SEARCHES[pair.ndim], _refinements(run.top, finest)
    for index, (down, size) in enumerate(searches):
        level = max(run.top - down, 0)
        if index and not down and ways.largest_move < 2**level:
            continue  # the first search came nowhere near the end of its range
        ways.search(level, max(size * 2**level, finest), first=not index)
        run.report(0.3 * (index + 1) / len(searches), partial(ways.forward.in_world, pair.grid))
    for index, (level, spacing, cell) in enumerate(refinements):
        if level == 0:
            pair.hand_over(nearby_points(pair, run.rng), ways.forward.moved)
        cells = pair.fixed.mass / max(cell, _sparseness(pair.grid) * min(cell, 4)) ** pair.ndim
        for done in ways.refine(level, spacing, int(_POINTS_PER_CELL * cells)):
            run.report(0.3 + 0.7 * (index + done) / len(refinements), partial(ways.forward.in_world, pair.grid))
    return faded_out(ways.forward).in_world(pair.grid)


def _sparseness(grid: Grid) -> float:
    """How much further apart the finest control points and samples lie, lest a huge 2D scan cost more than 3D."""
    return max(1.0, (grid.size / _DENSE_PIXELS) ** 0.5) if grid.ndim == 2 else 1.0


def _finest_spacing(run: Context) -> float:
    """In voxels of the working grid."""
    grid, wanted_mm = run.pair.grid, run.settings.grid_spacing_mm
    spacing = wanted_mm / grid.spacing_mm[0] if wanted_mm else run.pair.similarity.grid_voxels * _sparseness(grid)
    if not wanted_mm and not run.landmarks and blurrier_side(run.pair.fixed.volume, run.pair.moving.volume):
        spacing = max(spacing, _BLURRED_SPACING)
    if grid.size / spacing**grid.ndim > MAX_CONTROL_POINTS:
        raise InputError(f"a grid spacing of {wanted_mm} mm needs too many control points; raise it")
    return spacing


def _refinements(top: int, finest: float) -> list[tuple[int, float, float]]:
    """Each refinement's level, its control points' spacing, and the side of the cells that count its points."""
    coarse = [(level, max(4 * 2**level, finest), 4 * 2**level) for level in range(top - 1, 0, -1)]
    return [*coarse, (0, finest, 3.2 if finest < 3 else max(4, 0.7 * finest))]
