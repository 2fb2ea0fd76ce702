import numpy as np
import pytest

from napari_mmreg.io import Labels
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.workflows.training.legend import Legend, joined_ids


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({2: " LEFT  kidney", 1: "spleen"}, {2: 1, 1: 3}),
        ({1: "", 5: ""}, {1: 1, 5: 5}),
        ({1: "", 7: "left kidney"}, {1: 2, 7: 1}),
        ({4: "lesion", 6: "Lesion"}, {4: 4, 6: 4}),
        ({254: "", 9: "Background"}, {254: 2, 9: 254}),
    ],
)
def test_names_count_before_ids_and_no_two_classes_become_one(other, expected):
    assert joined_ids({1: "left kidney", 254: "background"}, other) == expected


def test_as_many_classes_as_the_limit_are_accepted_with_a_painted_background():
    strokes = Labels(np.arange(MAX_CLASSES + 1)[None], np.eye(3), "strokes", None, {1: "background"})
    assert len(Legend().add(strokes, strokes=True)) == MAX_CLASSES
