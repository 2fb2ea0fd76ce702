import re
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.io import Labels
from napari_mmreg.io.identity import digest
from napari_mmreg.learning.cascade_training import Effort
from napari_mmreg.similarity.models.segmentation import _ids_on
from napari_mmreg.similarity.models.verdict import AUTO_DICE, DICE, MODEL_DICE, doubts
from napari_mmreg.workflows.phantom import ORGANS, phantom
from napari_mmreg.workflows.training.labelled import are_strokes

SMALL = {"trees": 20, "copies": 12}


def named(labels):
    return Labels(labels.array, labels.affine, labels.name, None, ORGANS)


def examples_of(shape, seeds):
    people = [phantom(shape, seed=seed) for seed in seeds]
    return [
        (getattr(x, side), named(getattr(x, f"{side}_labels")), side) for x in people for side in ("fixed", "moving")
    ]


def overlap(truth, found):
    return np.mean(list(dice(truth.array, found.array, list(ORGANS)).values()))


def registered(case, fixed, moving, model):
    transform = mmreg.register(fixed, moving, similarity=model.insisting()).transform
    return overlap(case.fixed_labels, mmreg.resample(case.moving_labels, fixed.grid, transform, labels=True))


def strokes_of(labels):
    """Every fourth row, with the background as a class."""
    array = np.zeros_like(labels.array)
    array[::4] = np.where(labels.array, labels.array, 9)[::4]
    return Labels(array, labels.affine, "strokes", None, {**ORGANS, 9: "Background"})


@pytest.fixture(scope="module")
def examples():
    return examples_of((96, 120), [1, 2, 3, 4])


@pytest.fixture(scope="module")
def trained(examples):
    return mmreg.train("segmentation", examples, **SMALL)


def test_a_new_person_is_segmented_and_each_side_is_recognised(trained, phantom_2d):
    for side in ("fixed", "moving"):
        image = replace(getattr(phantom_2d, side), modality=None)
        found = trained.segment(image)
        assert overlap(getattr(phantom_2d, f"{side}_labels"), found) > 0.85
        np.testing.assert_array_equal(found.array, trained.segment(image, side).array)
    assert found.names == ORGANS
    assert min(trained.info.scores.values()) > 0.7


def test_origin_padding_gain_and_voxel_order_do_not_matter(trained, phantom_2d):
    image = phantom_2d.moving
    affine = image.grid[::-1].affine + np.array([[0, 0, 300], [0, 0, -170], [0, 0, 0]])
    found = trained.segment(mmreg.Image(np.pad(7.0 * image.array[::-1], ((31, 2), (5, 18))), affine), "moving")
    assert overlap(trained.segment(image), found.with_array(found.array[31:-2, 5:-18][::-1])) > 0.93


def test_an_organ_outside_the_scan_is_absent(trained, phantom_2d):
    truth, image = phantom_2d.fixed_labels.array, phantom_2d.fixed
    columns = np.flatnonzero((truth == 4).any(0))
    kept = np.s_[:, : columns[0] - 4] if columns[0] > 60 else np.s_[:, columns[-1] + 5 :]
    part = replace(image, array=image.array[kept], affine=image.grid[kept].affine)
    found = trained.segment(part).array
    assert 4 not in found and dice(truth[kept], found, [1])[1] > 0.7
    warped = mmreg.register(part, phantom_2d.moving, similarity=trained.insisting()).warp(phantom_2d.moving_labels)
    assert dice(truth[kept], warped.array, [1])[1] > 0.85


@pytest.mark.parametrize(("start", "stays"), [(2, True), (0, False)])
def test_a_weakly_found_organ_is_absent_only_from_a_partial_view(trained, start, stays):
    found = np.zeros((6, 12, 12, 12), np.float32)
    found[1, start:6, 2:6, 2:6], found[2, 7:10, 7:10, 7:10] = 1, 0.55
    found[0] = 1 - found.sum(0)
    kept = trained.segmenters["fixed"].without_absent(found)
    assert (kept[1].any(), kept[2].any()) == (True, stays)
    np.testing.assert_allclose(kept.sum(0), 1)


def test_a_model_recognises_only_scans_whose_organs_it_finds(trained, phantom_2d):
    noise = phantom_2d.moving.with_array(np.random.default_rng(0).random(phantom_2d.moving.array.shape))
    assert [trained.recognises(phantom_2d.fixed, moving) for moving in (phantom_2d.moving, noise)] == [True, False]


def test_a_ct_in_other_units_is_segmented_as_in_hounsfield_units(trained, phantom_2d):
    stored = phantom_2d.fixed.with_array((phantom_2d.fixed.array + 1024.0) / 4)
    assert overlap(trained.segment(phantom_2d.fixed), trained.segment(stored)) > 0.9


def test_labels_on_a_finer_grid_are_those_of_the_largest_interpolated_share():
    ids = np.random.default_rng(0).choice([0, 7, -2], (3, 4, 5)).repeat(4, 0).repeat(4, 1).repeat(4, 2)
    own = mmreg.Grid.aligned(ids.shape, 2.0)
    grid = mmreg.Grid.covering(own.corners(2), 0.83)
    shares = np.array([mmreg.resample(mmreg.Image(ids == k, own.affine), grid).array for k in (0, 7, -2)])
    found = _ids_on(grid, ids, own)
    np.testing.assert_allclose(np.choose((found == 7) + 2 * (found == -2), shares), shares.max(0), atol=1e-5)
    assert not found[shares.max(0) == 0].any()


def test_four_people_teach_the_usual_doubt_and_the_background_gets_no_bias(trained):
    for segmenter in trained.segmenters.values():
        assert segmenter.bias.slopes[0] == 0 < segmenter.bias.usual.min() <= segmenter.bias.usual.max() < 0.5


def test_a_model_that_misses_its_own_labels_is_doubted(trained):
    assert not doubts(trained)
    assert "moving scans" in doubts(trained.with_info(scores={DICE.format(side="moving"): 0.3}))[0]


@pytest.mark.parametrize(("scale", "message"), [(0.001, "too small"), (1000, "too large")])
def test_a_spacing_in_the_wrong_unit_is_refused(trained, phantom_2d, scale, message):
    with pytest.raises(mmreg.InputError, match=message):
        trained.segment(replace(phantom_2d.fixed, affine=phantom_2d.fixed.affine * [scale, scale, 1]))


@pytest.mark.parametrize("cost", ["sum", "probabilities", "likelihood", "weighted"])
def test_every_cost_aligns_the_organs(trained, phantom_2d, cost):
    assert registered(phantom_2d, phantom_2d.fixed, phantom_2d.moving, trained.with_cost(cost)) > 0.85


def test_an_unknown_cost_is_refused(trained):
    with pytest.raises(mmreg.InputError, match="no cost called 'best'; choose one of"):
        trained.with_cost("best")


def test_the_sides_may_be_swapped(trained, phantom_2d):
    swapped = replace(phantom_2d, fixed_labels=phantom_2d.moving_labels, moving_labels=phantom_2d.fixed_labels)
    assert registered(swapped, phantom_2d.moving, phantom_2d.fixed, trained.with_cost("probabilities")) > 0.85


def test_volumes_train_and_register_and_a_slab_is_segmented(phantom_3d):
    model = mmreg.train("segmentation", examples_of((40, 40, 50), [1, 2]), trees=10, copies=8, depth=5)
    assert registered(phantom_3d, phantom_3d.fixed, phantom_3d.moving, model) > 0.75
    slab = model.segment(mmreg.Image(phantom_3d.fixed.array[20:22], phantom_3d.fixed.grid[20:22].affine), "fixed")
    assert dice(phantom_3d.fixed_labels.array[20:22], slab.array, [1])[1] > 0.6


def test_the_manual_s_python_runs():
    page = (Path(__file__).parents[2] / "docs/segmentation.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert overlap(names["new"].moving_labels, names["labels"]) > 0.7


def test_strokes_on_one_scan_a_side_are_enough(examples, phantom_2d):
    model = mmreg.train("segmentation", [(x, strokes_of(labels), side) for x, labels, side in examples[:2]], **SMALL)
    assert overlap(phantom_2d.fixed_labels, model.segment(phantom_2d.fixed)) > 0.7
    assert not model.info.scores and "cannot measure accuracy" in model.info.validated_on


def test_only_labels_made_by_hand_are_scored_against(trained, examples):
    assert (
        trained.info.scores[MODEL_DICE] > 0.8 and 0 < trained.info.scores[AUTO_DICE] != trained.info.scores[MODEL_DICE]
    )
    assert digest(examples[0][1].array) in trained.info.labels_seen
    image, _, side = examples[1]
    model = mmreg.train("segmentation", [examples[0], (image, trained.segment(image), side)], trees=5, copies=2)
    assert list(model.info.scores) == [DICE.format(side="fixed")]
    assert "crops" in model.info.validated_on and "no moving scan has complete labels" in model.info.validated_on


def test_effort_grows_with_the_scans_unless_it_is_given():
    one, three, many, more = (Effort.suited(scans) for scans in (1, 3, 8, 50))
    assert all(a < b < c for a, b, c in zip(one[:3], three[:3], many[:3], strict=True)) and many == more
    assert Effort.suited(1, 7, 0)[:2] == (7, 0)


def test_classes_that_differ_only_in_colour_are_learned():
    def slide(seed):
        rng = np.random.default_rng(seed)
        truth = np.uint8(ndimage.gaussian_filter(rng.normal(size=(64, 64)), 4) > 0)
        colours = np.array([[130, 130, 130], [200, 109, 132]])[truth] + rng.normal(0, 4, (64, 64, 3))
        return mmreg.Image(colours, np.eye(3)), Labels(truth, np.eye(3))

    (image, truth), (other, labels) = slide(0), slide(1)
    grey = labels.with_array(labels.array + other.grey().array / 100)
    model = mmreg.train("segmentation", [(other, labels, "fixed"), (grey, labels, "moving")], trees=10, copies=4)
    assert dice(truth.array, model.segment(image).array, [1])[1] > 0.9
    with pytest.raises(mmreg.InputError, match="is grey, but"):
        model.segment(image.grey(), "fixed")


def test_lone_slices_count_as_strokes(phantom_3d):
    labels = named(phantom_3d.fixed_labels)
    assert not are_strokes(labels)
    assert are_strokes(labels.with_array(labels.array * (np.arange(40) % 5 == 0)[:, None]))


def test_classes_match_by_name_and_threads_change_nothing(trained, examples):
    swap = np.array([0, 2, 1, 3, 4, 5], np.uint8)
    image, labels, side = examples[-1]
    renumbered = replace(labels, array=swap[labels.array], names={int(swap[k]): v.upper() for k, v in ORGANS.items()})
    mmreg.set_threads(1)
    try:
        again = mmreg.train("segmentation", [*examples[:-1], (image, renumbered, side)], **SMALL)
    finally:
        mmreg.set_threads(None)
    np.testing.assert_equal(again.arrays, trained.arrays)


def test_the_commands_train_segment_and_refuse(command, phantom_files, tmp_path, phantom_2d):
    table, model, out = tmp_path / "train.csv", tmp_path / "organs.mmreg", tmp_path / "found.seg.nrrd"
    table.write_text(
        "image,labels,side\n" + "".join(f"{x}.nii.gz,{x}_labels.nii.gz,{x}\n" for x in ("fixed", "moving"))
    )
    assert command("train", "segmentation", table, "-o", model, trees=10, copies=3).code == 0
    assert command("segment", model, phantom_files["moving"], "-o", out, side="moving").code == 0
    found = mmreg.read_labels(out)
    assert overlap(phantom_2d.moving_labels, found) > 0.85
    assert found.names == ORGANS
    assert "is an input" in command("segment", model, phantom_files["moving"], "-o", phantom_files["moving"]).err
    table.write_text("image,labels,side\nfixed.nii.gz,fixed_labels.nii.gz,CT\n")
    assert "line 2 has 'CT' under 'side'" in command("train", "segmentation", table, "-o", model).err


@pytest.mark.parametrize(
    "damage",
    [
        {"fixed_features_1": lambda x: x + 5000},
        {"moving_probes_0": lambda x: x + 100},
        {"fixed_leaves_2": lambda x: x[:, :-1]},
        {"moving_levels": lambda x: x[:-1]},
        {"fixed_pairwise": lambda x: x[:, 1:]},
        {"fixed_pairwise": lambda x: -x},
        {"moving_bias": lambda x: x[:, 1:]},
        {"moving_levels": lambda x: np.hstack([x, x])},
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(trained, tmp_path, damage):
    arrays = trained.arrays | {key: change(trained.arrays[key]) for key, change in damage.items()}
    replace(trained, arrays=arrays).save(tmp_path / "bad.mmreg")
    with pytest.raises(mmreg.InputError, match="damaged"):
        mmreg.load_model(tmp_path / "bad.mmreg")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.with_array(x.array * (x.array != 4)), "no moving image has spleen; paint it"),
        (lambda x: replace(x, affine=x.affine + np.eye(3, k=2) * 900), "does not overlap"),
        (lambda x: x.with_array(0 * x.array), "is empty; paint"),
        (lambda x: x.with_array(x.array / 3), "not a label map"),
        (lambda x: x.with_array(np.arange(x.array.size).reshape(x.array.shape) % 99), "the limit is 32"),
        (lambda x: mmreg.Image(np.ones((3, 3, 3), int), np.eye(4)), "is 3D but"),
    ],
)
def test_bad_labels_say_what_to_fix(examples, change, message):
    with pytest.raises(mmreg.InputError, match=message):
        mmreg.train("segmentation", [examples[0], (examples[1][0], change(examples[1][1]), "moving")])


def test_one_class_or_one_side_is_refused(examples):
    livers = [(x, labels.with_array(labels.array * (labels.array == 1)), side) for x, labels, side in examples[:2]]
    with pytest.raises(mmreg.InputError, match="only one class, liver, is painted"):
        mmreg.train("segmentation", livers, unpainted="unknown")
    with pytest.raises(mmreg.InputError, match="no labelled image is on the moving side"):
        mmreg.train("segmentation", examples[:1])


def test_training_can_be_cancelled(examples):
    cancel = threading.Event()
    with pytest.raises(mmreg.Cancelled):
        mmreg.train("segmentation", examples, cancel=cancel, progress=lambda x: x.fraction > 0.05 and cancel.set())
