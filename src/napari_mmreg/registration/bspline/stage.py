"""The deformable stage on B-splines: the discrete search at the coarse levels, then refinement down to the finest."""

from functools import partial

from napari_mmreg.geometry import Transform
from napari_mmreg.registration.bspline.both_ways import BothWays
from napari_mmreg.registration.bspline.folding import faded_out
from napari_mmreg.registration.bspline.stiffness import evenness
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.plan import Plan, Step, trial_steps


def deform_broadly(run: Context) -> BothWays:
    """A quick descent on few control points: enough to tell whether anything bends."""
    ways = BothWays(run, 4 * 2**run.top)
    _refine(run, ways, trial_steps(run.pair, run.settings), 0, 0)
    return ways


def deform_coarsely(run: Context, plan: Plan) -> BothWays:
    """The searches and all but the last refinement."""
    ways = BothWays(run, max(4 * 2**run.top, plan.refinements[-1].spacing_mm / plan.voxel_mm))
    for index, step in enumerate(plan.searches):
        if index and ways.move(0.95) < 1.2 * 2**run.top:
            break  # descent alone reaches so far
        if step.level < run.top - 1 and evenness(ways.slopes) > 0.9:
            break  # nothing slides, so the costliest searches would find nothing new
        ways.search(step, first=not index)
        run.report(0.3 * (index + 1) / len(plan.searches), partial(ways.forward.in_world, run.pair.grid))
    _refine(run, ways, plan.refinements[:-1], 0.3, 0.6)
    return ways


def deform_finely(run: Context, plan: Plan, ways: BothWays) -> Transform:
    """The deformation to apply before `run.pair.transform()`."""
    # Two people share no fine detail, and where their organs' labels lead, seeking it only draws them apart.
    if plan.situation == "same-person" or not run.pair.similarity.by_classes:
        run.hand_over(ways.forward.moved)
    _refine(run, ways, plan.refinements[-1:], 0.6, 1)
    return faded_out(ways.forward).in_world(run.pair.grid)


def _refine(run: Context, ways: BothWays, steps: tuple[Step, ...], start: float, stop: float) -> None:
    for index, step in enumerate(steps):
        for done in ways.refine(step):
            share = (index + done) / len(steps)
            run.report(start + (stop - start) * share, partial(ways.forward.in_world, run.pair.grid))
