"""The demonstration: the phantom, with everything there is to measure it by."""

import numpy as np

from napari_mmreg.io import Labels
from napari_mmreg.workflows.phantom import ORGANS, Phantom
from napari_mmreg.workflows.runs.cases import Case

DEMO_SHAPE = (96, 96, 120)


def phantom_case(phantom: Phantom) -> Case:
    """A phantom as a case, with named organs and 200 check points whose true partners are known."""
    points = np.random.default_rng(0).choice(phantom.organ_points(), 200)
    fixed, moving = (
        Labels(labels.array, labels.affine, labels.name, names=ORGANS)
        for labels in (phantom.fixed_labels, phantom.moving_labels)
    )
    return Case(
        phantom.fixed,
        phantom.moving,
        fixed_labels=fixed,
        moving_labels=moving,
        fixed_points=points,
        moving_points=phantom.transform.map_points(points),
    )
