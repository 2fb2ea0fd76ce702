import nibabel
import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError, Labels, LinearTransform
from napari_mmreg.evaluation import structures

GRID = Grid.aligned((6, 12, 14))


def overlapping(masks, names=None):
    layers = [Labels(mask * np.int32(label), GRID.affine) for label, mask in masks.items()]
    whole = Labels.of_layers(layers)
    return Labels.of_regions(whole.regions(), whole, "labels", names or {}, {})


@pytest.fixture
def masks():
    """So many that their combinations outgrow a byte."""
    rng = np.random.default_rng(0)
    return {label: rng.random(GRID.shape) < 0.1 + index / 20 for index, label in enumerate([7, 70_000, *range(9, 19)])}


def assert_whole(labels, masks):
    assert labels.ids() == sorted(masks)
    assert all(np.array_equal(labels.mask(label), mask) for label, mask in masks.items())


def test_the_smallest_structure_shows_and_layers_and_pieces_hold_them_all(masks):
    labels, expected = overlapping(masks), np.zeros(GRID.shape, int)
    for label in sorted(masks, key=lambda label: -masks[label].sum()):
        expected[masks[label]] = label
    assert np.array_equal(labels.array, expected)
    assert_whole(labels, masks)
    for label, mask in masks.items():
        assert np.array_equal(sum(layer.array == label for layer in labels.layers()), mask)
    for label, box, mask in labels.regions().pieces():
        assert np.array_equal(mask, masks[label][box]) and mask.sum() == masks[label].sum()


def test_layers_that_give_one_id_two_names_keep_both_structures(masks):
    layers = [Labels(masks[label] * 1, GRID.affine, names={1: name}) for label, name in ((7, "a"), (9, "b"), (10, "a"))]
    whole = Labels.of_layers(layers)
    assert whole.names == {1: "a", 2: "b"}
    assert_whole(whole, {1: masks[7] | masks[10], 2: masks[9]})


def test_covered_structures_move_with_the_rest_but_not_with_other_values(masks):
    shift, labels = LinearTransform.rigid(np.array([0, 0, 0.2]), np.array([1.2, 0, 1])), overlapping(masks)
    alone = {
        label: mmreg.resample(Image(mask, GRID.affine), GRID, shift, labels=True).array for label, mask in masks.items()
    }
    assert_whole(mmreg.resample(labels, GRID, shift, labels=True), alone)
    assert labels.with_array(labels.array * (labels.array == 7)).ids() == [7]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.seg.nrrd"])
def test_a_file_keeps_what_is_covered(tmp_path, masks, name):
    mmreg.write_labels(overlapping(masks), tmp_path / name)
    assert_whole(mmreg.read_labels(tmp_path / name), masks)
    with pytest.raises(InputError, match=r"\.seg\.nrrd"):
        mmreg.write_labels(overlapping(masks), tmp_path / "a.mha")


def test_another_programs_edit_of_a_nifti_outranks_what_was_stored_beneath(tmp_path, masks):
    mmreg.write_labels(overlapping(masks), tmp_path / "a.nii.gz")
    file = nibabel.load(tmp_path / "a.nii.gz")
    kept = np.asarray(file.dataobj) * (np.asarray(file.dataobj) == 7)
    nibabel.save(nibabel.Nifti1Image(kept, file.affine, file.header), tmp_path / "b.nii.gz")
    assert mmreg.read_labels(tmp_path / "b.nii.gz").ids() == [7]


def test_structures_are_measured_whole_and_paired_by_name():
    body, organ, moved = np.zeros((3, *GRID.shape), bool)
    body[:, 1:11, 1:13] = organ[1:5, 2:6, 2:6] = moved[1:5, 2:6, 4:8] = True
    fixed = overlapping({1: body, 2: organ}, {1: "Body", 2: "Organ"})
    moving = overlapping({1: moved, 5: body, 6: moved}, {1: "organ", 5: "BODY", 6: "Copy"})
    still = LinearTransform.identity(3)
    assert mmreg.evaluate(still, GRID, fixed_labels=fixed, moving_labels=moving).dice == {1: 1, 2: 0.5}
    volumes = {one.name: one.volume_before for one in structures(still, fixed, moving)}
    assert volumes == pytest.approx({"Body": 0.72, "Organ": 0.064, "Copy": 0.064})
