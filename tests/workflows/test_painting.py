from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Grid, Image, InputError, segment_strokes
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.io import Labels
from napari_mmreg.workflows.phantom import ORGANS
from napari_mmreg.workflows.training.painting import Painter, fill_between
from napari_mmreg.workflows.training.prediction import Prediction, volumes_ml


@pytest.fixture(scope="module")
def strokes(phantom_3d):
    truth = phantom_3d.fixed_labels
    array = np.zeros_like(truth.array)
    array[::4, ::3] = np.where(truth.array, truth.array, 9)[::4, ::3]
    return Labels(array, truth.affine, "strokes", None, {**ORGANS, 9: "background"})


@pytest.fixture(scope="module")
def painter(phantom_3d):
    return Painter(phantom_3d.fixed)


def test_strokes_spread_to_whole_organs_and_are_never_overwritten(painter, strokes, phantom_3d):
    prediction = painter.predict(strokes)
    accepted, painted = prediction.under(strokes), strokes.array != 0
    assert min(dice(phantom_3d.fixed_labels.array, accepted.array, list(ORGANS)).values()) > 0.7
    np.testing.assert_array_equal(accepted.array[painted], phantom_3d.fixed_labels.array[painted])
    assert accepted.names == ORGANS
    assert prediction.volumes_ml()[1] == pytest.approx(volumes_ml(phantom_3d.fixed_labels)[1], rel=0.15)


def balls(*centres, radius=11, shape=(40, 40, 64)):
    """Numbered from 1."""
    places = np.moveaxis(np.indices(shape), 0, -1)
    return sum(k * (np.linalg.norm(places - centre, axis=-1) < radius) for k, centre in enumerate(centres, 1))


def scan_of(values):
    noise = np.random.default_rng(0).normal(0, 4, values.shape)
    return Image(values + noise, np.eye(4 if values.shape[-1] > 3 else 3))


def as_strokes(array):
    return Labels(np.uint8(array), np.eye(array.ndim + 1), "strokes", None, {9: "background"})


def test_one_painted_slice_fills_a_dark_and_a_bright_organ_and_spares_their_look_alike():
    truth = balls((20, 14, 14), (20, 14, 36), (20, 30, 52), radius=10.9)
    array = np.zeros_like(truth)
    array[20] = 9 * (abs(ndimage.distance_transform_edt(~np.isin(truth[20], (1, 2))) - 2) < 0.5)
    array[20, 14, 10:19], array[20, 14, 32:41] = 1, 2
    found = segment_strokes(scan_of(np.array([100, 50, 200, 200])[truth]), as_strokes(array))
    assert min(dice(truth, found.array, [1, 2]).values()) > 0.93
    assert [ndimage.label(found.array == label)[1] for label in (1, 2)] == [1, 1]
    assert found.predicted


def test_an_organ_is_filled_where_only_its_colour_differs():
    truth = balls((0, 30, 30), radius=20, shape=(1, 80, 120))[0]
    array = np.zeros_like(truth)
    array[30, 27:34], array[70, 10:110] = 1, 9
    scan = scan_of(np.array([[130, 130, 130], [200, 109, 132]])[truth])
    assert dice(truth, segment_strokes(scan, as_strokes(array)).array, [1])[1] > 0.95
    assert dice(truth, segment_strokes(scan.grey(), as_strokes(array)).array, [1])[1] < 0.8


def test_strokes_on_another_grid_give_labels_on_the_scan_s(strokes, phantom_3d):
    flipped = replace(strokes, array=strokes.array[:, ::-1], affine=strokes.grid[:, ::-1].affine)
    found = segment_strokes(phantom_3d.fixed, flipped)
    np.testing.assert_array_equal(found.affine, phantom_3d.fixed.affine)
    assert dice(phantom_3d.fixed_labels.array, found.array, [1])[1] > 0.85
    with pytest.raises(InputError, match="no class named background"):
        segment_strokes(phantom_3d.fixed, phantom_3d.fixed_labels)
    with pytest.raises(InputError, match="strokes is a ndarray"):
        segment_strokes(phantom_3d.fixed, strokes.array)


def test_a_stroke_mends_a_proposal_up_to_the_edges_and_changes_nothing_else():
    truth = balls((20, 12, 12), (20, 12, 50), (20, 28, 31), radius=8)
    proposed = np.array([0, 1, 0, 2])[truth]  # it misses the second organ, and takes a look-alike for it
    proposed[2:6, 34:38, 2:6] = 1
    scan, array = scan_of(np.array([100, 50, 200, 200])[truth]), np.zeros_like(truth)
    proposal = Prediction([0, 1, 2], np.uint8([255 * (proposed == label) for label in range(3)]), scan.grid)
    painter = Painter(scan)
    array[20, 12, 8:16] = 1
    np.testing.assert_array_equal(painter.predict(as_strokes(array), proposal).labels(scan.grid), proposed)
    array[20, 12, 45:56], array[20, 28, 26:37] = 2, 9
    found = painter.predict(as_strokes(array), proposal).labels(scan.grid)
    assert dice(truth, found, [2])[2] > 0.9
    np.testing.assert_array_equal(found == 1, proposed == 1)


@pytest.mark.parametrize("axis", range(3))
def test_the_least_certain_slices_come_in_order_and_small_organs_count(axis):
    shares, grid = np.zeros((3, 30, 30, 30), np.uint8), Grid.aligned((30, 30, 30), 2.0, 7.0)
    shares[1, :, :20], shares[2, 10:25, 25:28, :3] = 255, 255
    shares[1, 5, 20:22], shares[2, 20, 25:28, :3] = 128, 128
    prediction = Prediction([0, 1, 2], np.moveaxis(shares, 1, axis + 1), grid)
    first = prediction.least_certain(axis)
    second = prediction.least_certain(axis, [first])
    assert [grid.to_index(point)[axis] for point in (first, second)] == pytest.approx([20, 5])
    assert prediction.least_certain(axis, [first, second]) is None


@pytest.mark.parametrize(
    ("kept", "message"),
    [((), "Nothing is painted"), ((1,), "Only liver is painted; paint the background"), ((9,), "paint an organ")],
)
def test_too_few_classes_say_what_to_paint(painter, strokes, kept, message):
    with pytest.raises(InputError, match=message):
        painter.predict(strokes.with_array(strokes.array * np.isin(strokes.array, kept)))


def test_volumes_follow_the_voxel_size():
    assert volumes_ml(Image(np.full((10, 10, 10), 3), np.diag([1, 2, -4, 1]))) == {3: pytest.approx(8)}


@pytest.mark.parametrize("axis", range(3))
def test_filling_follows_a_slanted_cone_and_spares_what_is_painted(axis):
    z, y, x = np.indices((12, 40, 60))
    cone = (y - 20) ** 2 + (x - 10 - 3 * z) ** 2 < (5 + z / 2) ** 2
    labels = np.uint8(cone & np.isin(z, (1, 10)))
    labels[5, 20, 25], labels[7, 20, 28:34] = 2, 1  # another class, and a stroke made in another plane
    filled = np.moveaxis(labels, 0, axis).copy()
    filled[fill_between(filled, 1, axis)] = 1
    filled = np.moveaxis(filled, axis, 0)
    assert filled[5, 20, 25] == 2
    assert not filled[[0, 11]].any()
    assert dice(np.uint8(cone[2:10]), filled[2:10], [1])[1] > 0.95
