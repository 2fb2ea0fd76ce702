import numpy as np
import pytest

from napari_mmreg import Image, InputError
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.io import Labels
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.workflows.phantom import ORGANS
from napari_mmreg.workflows.training.labelled import Legend
from napari_mmreg.workflows.training.painting import Painter, fill_between
from napari_mmreg.workflows.training.prediction import volumes_ml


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


def test_as_many_classes_as_the_limit_are_accepted_with_a_painted_background():
    strokes = Labels(np.arange(MAX_CLASSES + 1)[None], np.eye(3), "strokes", None, {1: "background"})
    assert len(Legend().add(strokes, strokes=True)) == MAX_CLASSES
