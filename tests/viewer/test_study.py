from dataclasses import replace

import numpy as np
import pytest

from napari_mmreg import InputError
from napari_mmreg.viewer.layers.images import add_image, snapshot
from napari_mmreg.viewer.state.classes import Classes
from napari_mmreg.viewer.state.study import PointPair


def test_a_scan_keeps_its_labels_mask_and_points_while_another_is_chosen(pair_2d, phantom_2d):
    pair_2d.assign("moving_mask", pair_2d.roles["moving_labels"])
    pair_2d.points = points = (PointPair(np.zeros(2), np.ones(2)),)
    before, run = pair_2d.roles, pair_2d.shown
    pair_2d.assign("moving", add_image(pair_2d.viewer, phantom_2d.aligned))
    assert (pair_2d.roles["moving_labels"], pair_2d.roles["moving_mask"], pair_2d.points) == (None, None, ())
    assert pair_2d.measurable(run)().moving_labels is not None
    pair_2d.assign("moving", before["moving"])
    assert (pair_2d.roles, pair_2d.points) == (before, points)


def test_strokes_do_not_take_the_place_of_a_scans_labels(pair_2d):
    classes, before = pair_2d.part(Classes), pair_2d.roles
    strokes, accepted = (pair_2d.viewer.add_labels(np.zeros((96, 120), np.uint8)) for _ in range(2))
    classes.attach(before["fixed"], strokes, strokes=True)
    assert classes.labels_of(before["fixed"]) is strokes and pair_2d.roles == before
    classes.attach(before["fixed"], accepted, strokes=False)
    assert classes.labels_of(before["fixed"]) is pair_2d.roles["fixed_labels"] is accepted


def test_a_chain_cannot_run_in_a_circle_and_closes_over_a_deleted_link(pair_2d, phantom_2d):
    study, (reference, link) = pair_2d.study, (pair_2d.roles[side] for side in ("fixed", "moving"))
    last = add_image(pair_2d.viewer, phantom_2d.aligned)
    study.update(last, through=link)
    pair_2d.assign("fixed", link)
    assert study.chain(last) == [last, link, reference]
    with pytest.raises(InputError, match="itself aligned through"):
        study.update(link, through=last)
    pair_2d.viewer.layers.remove(link)
    assert study.chain(last) == [last, reference]


def test_layers_carry_their_calibration_and_frame_of_reference(model, phantom_2d):
    def read(layer):
        image = snapshot(model, layer)().image
        return image.calibrated, image.frame

    layer = add_image(model, replace(phantom_2d.fixed, calibrated=False, frame="a"))
    assert read(layer) == (False, "a")
    layer.data = layer.data + 1
    assert read(layer) == (False, "a")
    layer.translate += 3
    assert read(layer) == (False, None)
    assert read(model.add_image(np.eye(9))) == (False, None)
    assert read(model.add_image(np.eye(9), scale=(2, 2))) == (True, None)
