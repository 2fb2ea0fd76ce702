"""The first run after installing: another process compiles half of its kernels while it compiles the rest."""

from functools import cache
from typing import cast

import numpy as np

from napari_mmreg.compiling import awaits_compiling, in_background


@cache
def share_compiling() -> None:
    """Start that process, unless there has been a run. Call it early: it imports little, so as not to delay it."""
    if awaits_compiling("napari_mmreg.features.normalisation"):
        in_background(f"import gc; gc.disable(); import {__name__} as module; module.compile_ahead()")


def compile_ahead() -> None:
    """Call each kernel on a trifle, in the order in which a run needs them."""
    from napari_mmreg.evaluation.deformation import jacobian_determinants
    from napari_mmreg.features.mind import mind
    from napari_mmreg.features.smoothing import smooth
    from napari_mmreg.geometry import Grid, Image, LinearTransform
    from napari_mmreg.mrf import Pairwise, lattice_edges, trws
    from napari_mmreg.preparation.lookup import Lookup
    from napari_mmreg.registration.bspline.lattice import Lattice
    from napari_mmreg.registration.bspline.refine import Refinement
    from napari_mmreg.registration.bspline.stiffness import Stiffness
    from napari_mmreg.registration.bspline.tiles import matchings_of
    from napari_mmreg.registration.context import Context
    from napari_mmreg.registration.objective import Landmarks
    from napari_mmreg.registration.settings import RegistrationSettings
    from napari_mmreg.similarity import named
    from napari_mmreg.similarity.interface import WindowMeasure
    from napari_mmreg.similarity.pair import Pair
    from napari_mmreg.similarity.terms import WINDOW, WindowTerm

    voxels, points = np.zeros((8, 8, 8), np.float32), np.ones((1, 3), np.float32)
    grid, lattice = Grid.aligned(voxels.shape), Lattice.at_rest(voxels.shape, 4.0, 3)
    jacobian_determinants(LinearTransform.identity(3), grid)
    mind(voxels)
    lookup, ones = Lookup(voxels, np.eye(3, 4, dtype=np.float32)), np.ones(WINDOW, np.float32)
    windows = WindowTerm(cast(WindowMeasure, None), 1.0, lookup, lookup, None)
    windows.reestimate(ones, ones, ones)
    windows.add_gradients(ones, points.repeat(WINDOW, 0), ones, points.repeat(WINDOW, 0))
    tissue = np.zeros((2, *lattice.controls.shape[:3]), np.float32)
    springs = Landmarks(points, points + 1, 1.0, insist=False)
    list(Refinement(lattice, [springs], Stiffness(1.0, 1.0, 1.0), 1.0, tissue).rounds(1, 1))
    trws(np.zeros((2, 2)), lattice_edges((2,)), Pairwise.cube(np.ones(1), [np.arange(2)]))
    smooth(voxels, 1.0)
    image = Image(np.random.default_rng(0).random((16, 16, 16), np.float32), grid.affine)
    run = Context(Pair(image, image, named("auto")), RegistrationSettings())  # by now its kernels are in the cache
    run.hand_over(np.copy)
    lattice = Lattice.at_rest(run.pair.shape, 4.0, 3)
    list(Refinement(lattice, matchings_of(run.pair, 0, 0, run.rng)[-1:], Stiffness(1.0, 1.0, 1.0), 1.0).rounds(1, 1))
    lattice.in_world(grid).inverse().map_points(points)
