import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.similarity.labels import LabelOverlap


def overlap(case, result, fixed=None, moving=None):
    fixed, moving = fixed or case.fixed_labels, moving or case.moving_labels
    warped = mmreg.resample(moving, fixed.grid, result.transform, labels=True)
    return np.mean(list(dice(fixed.array, warped.array, np.unique(fixed.array)[1:].tolist()).values()))


def test_two_label_maps_register_by_themselves(phantom_3d):
    result = mmreg.register(phantom_3d.fixed_labels, phantom_3d.moving_labels, similarity="labels")
    assert overlap(phantom_3d, result) > 0.85


def test_label_maps_drive_their_scans_whatever_their_ids(phantom_2d):
    ids = np.array([0, 1000, 3, 70, 2, 41])
    fixed, moving = (mmreg.Image(ids[x.array], x.affine) for x in (phantom_2d.fixed_labels, phantom_2d.moving_labels))
    result = mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity=LabelOverlap(fixed, moving))
    assert overlap(phantom_2d, result) > 0.93


def test_more_labels_than_channels_still_align():
    tiles = np.pad(np.kron(np.arange(1, 65).reshape(8, 8), np.ones((10, 10), int)), 12)
    fixed, moving = mmreg.Image(tiles, np.eye(3)), mmreg.Image(np.roll(tiles, (4, -5), (0, 1)), np.eye(3))
    assert overlap(None, mmreg.register(fixed, moving, similarity="labels"), fixed, moving) > 0.97


@pytest.mark.parametrize("levels", [None, 256, 32])
def test_grey_scans_are_not_taken_for_labels(phantom_2d, levels):
    scans = [phantom_2d.fixed, phantom_2d.moving]
    if levels:
        scans = [x.with_array(np.uint8((x.array - x.array.min()) / np.ptp(x.array) * (levels - 1))) for x in scans]
    with pytest.raises(mmreg.InputError, match="whole-numbered labels"):
        mmreg.register(*scans, similarity="labels")
    with pytest.raises(mmreg.InputError, match="whole-numbered labels"):
        mmreg.register(phantom_2d.fixed, phantom_2d.moving, outlines=scans)


def test_unrelated_labels_are_refused(phantom_2d):
    other = phantom_2d.moving_labels.with_array(phantom_2d.moving_labels.array * 10)
    with pytest.raises(mmreg.InputError, match="share no label"):
        mmreg.register(phantom_2d.fixed_labels, other, similarity="labels")
