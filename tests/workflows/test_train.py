import re
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError, LinearTransform
from napari_mmreg.features.choice import Features
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.similarity import TableMeasure
from napari_mmreg.similarity.models.verdict import MIND_ERROR, MODEL_ERROR, doubts
from napari_mmreg.workflows.training import training_set
from napari_mmreg.workflows.training.training_set import Registered, TrainingSet

QUICK = {
    "embedding": {"steps": 120},
    "regression": {"samples": 5000, "experts": 12},
    "hashing": {"samples": 4000, "bits": 16},
    "lmca": {"samples": 4000},
    "bmm": {"samples": 4000, "features": "gabor"},
    "distance": {"steps": 120},
    "histogram": {},
}


def error_mm(phantom, transform):
    points = phantom.organ_points()
    return np.linalg.norm(transform.map_points(points) - phantom.transform.map_points(points), axis=1).mean()


def other_sequence(mr):
    noise = np.random.default_rng(0).normal(0, 0.05, mr.array.shape)
    return mr.with_array(np.sqrt(mr.array.clip(0) / mr.array.max()) + noise)


def moved(image, shift_mm):
    return replace(image, affine=LinearTransform.affine(np.eye(2), np.array(shift_mm)).matrix @ image.affine)


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/train-on-pairs.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert mmreg.load_model("ct-mr.mmreg").info.method == "embedding"


@pytest.mark.parametrize("method", QUICK)
def test_each_method_registers_a_new_person_after_saving_and_loading(
    method, aligned_pairs, phantom_2d, tmp_path, unblended
):
    reports, fixed = [], phantom_2d.fixed
    if method in ("hashing", "lmca", "bmm"):  # which need contrasts that are roughly linear in each other
        fixed, aligned_pairs = other_sequence(phantom_2d.aligned), [(other_sequence(mr), mr) for _, mr in aligned_pairs]
    mmreg.train(method, aligned_pairs, progress=reports.append, **QUICK[method]).save(tmp_path / "model.mmreg")
    model = mmreg.load_model(tmp_path / "model.mmreg")
    unblended()
    result = mmreg.register(fixed, phantom_2d.moving, similarity=model.insisting(), situation="same-person")
    assert error_mm(phantom_2d, result.transform) < 0.6 * error_mm(phantom_2d, LinearTransform.identity(2))
    assert (model.info.method, result.settings.similarity) == (method, "model")
    assert 0 < model.info.scores[MODEL_ERROR] < 50 and "pair 3, held out" in model.info.validated_on
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions) and fractions[-1] <= 1
    assert method == "histogram" or any(report.cost is not None for report in reports)


@pytest.mark.parametrize(
    ("method", "published"),
    [
        ("regression", {"compare": "intensity"}),
        ("histogram", {"mutual_information": 0}),
        ("distance", {"target": "appearance"}),
    ],
)
def test_the_published_forms_register_in_either_order(method, published, aligned_pairs, phantom_2d):
    model = mmreg.train(method, aligned_pairs, smoothness=1, insist=True, **QUICK[method] | published)
    volumes = [to_volume(image) for image in aligned_pairs[0]]
    ((_, measure),) = model.measures(*volumes)
    assert isinstance(measure, TableMeasure) == (method != "distance")
    options = {"similarity": model, "situation": "same-person"}
    forward = mmreg.register(phantom_2d.fixed, phantom_2d.moving, **options).transform
    backward = mmreg.register(phantom_2d.moving, phantom_2d.fixed, **options).transform.inverse()
    before = error_mm(phantom_2d, LinearTransform.identity(2))
    assert (
        max(error_mm(phantom_2d, forward), error_mm(phantom_2d, backward))
        < (0.75 if method == "histogram" else 0.5) * before
    )


def two_organs(seed):
    """The second scan shows the first one's pattern as it is in one organ, and inverted in the other."""
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 96)), 1.5) * 5
    right = np.indices(pattern.shape)[1] >= 48
    arrays = 4 + 6 * right + pattern, 4 + 6 * right + np.where(right, -pattern, pattern), right.astype(np.uint8)
    return tuple(Image(array, np.eye(3)) for array in arrays)


def test_a_metric_for_each_organ_learns_what_one_metric_cannot(tmp_path):
    examples, options = [two_organs(seed) for seed in range(3)], {"samples": 3000, "smoothness": 1, "rank": 4}
    mmreg.train("organs", examples, insist=True, **options).save(tmp_path / "m.mmreg")
    model, single = mmreg.load_model(tmp_path / "m.mmreg"), mmreg.train("bmm", [e[:2] for e in examples], **options)
    assert model.info.scores[MODEL_ERROR] < 0.5 * single.info.scores[MODEL_ERROR]
    fixed, moving, _ = two_organs(3)
    found = mmreg.register(fixed, moved(moving, (2.0, 0.0)), similarity=model, stages=("deformable",)).transform
    np.testing.assert_allclose(found.map_points(np.array([[30.0, 20], [30, 75]])), [[32, 20], [32, 75]], atol=0.3)
    with pytest.raises(InputError, match="fixed, moving, labels"):
        mmreg.train("organs", [example[:2] for example in examples])


def test_the_embedding_beats_mind_on_the_held_out_person(embedding):
    assert embedding.info.scores[MODEL_ERROR] < embedding.info.scores[MIND_ERROR]


def test_a_model_works_swapped_rescaled_and_at_another_spacing(embedding, phantom_2d):
    finer = Grid.covering(phantom_2d.moving.grid.corners(), 1.5)
    mr = mmreg.resample(phantom_2d.moving.with_array(phantom_2d.moving.array * 7.0 + 300), finer, fill=300)
    ct = phantom_2d.fixed.with_array(phantom_2d.fixed.array + 1024.0)
    assert error_mm(phantom_2d, mmreg.register(mr, ct, similarity=embedding).transform.inverse()) < 3


def test_a_3d_model_from_one_pair_says_that_its_figure_flatters(phantom_3d, phantom_2d):
    model = mmreg.train("embedding", [(phantom_3d.fixed, phantom_3d.aligned)], steps=100, smoothness=0.4, insist=True)
    assert "flatters" in model.info.validated_on
    result = mmreg.register(phantom_3d.fixed, phantom_3d.moving, similarity=model)
    assert error_mm(phantom_3d, result.transform) < 0.5 * error_mm(phantom_3d, LinearTransform.identity(3))
    with pytest.raises(InputError, match=r"trained on 3D images, but .* is 2D"):
        mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity=model)


@pytest.mark.parametrize("method", ["hashing", "bmm", "embedding"])
def test_the_thesis_settings_can_be_chosen(method, aligned_pairs):
    thesis = {"features": "invariant-gabor", "scales": 4, "near_voxels": 14, "far_voxels": 16}
    model = mmreg.train(method, aligned_pairs, smoothness=1, **QUICK[method] | thesis)
    assert len(model.layers("fixed")[0]) == 1 + Features(kind="invariant-gabor").count(2)
    assert model.info.scores[MODEL_ERROR] < 45


def test_the_same_seed_gives_the_same_file_on_any_number_of_threads(aligned_pairs, tmp_path):
    for threads in (1, 3, None):
        mmreg.set_threads(threads)
        mmreg.train("embedding", aligned_pairs, steps=30, smoothness=1).save(tmp_path / f"{threads}.mmreg")
    assert (tmp_path / "1.mmreg").read_bytes() == (tmp_path / "3.mmreg").read_bytes()


def test_the_simulated_image_resembles_the_other_modality(aligned_pairs, phantom_2d):
    model = mmreg.train("regression", aligned_pairs, smoothness=1, **QUICK["regression"])
    assert model.source_of(phantom_2d.aligned, phantom_2d.fixed) is phantom_2d.fixed
    simulated, truth = model.simulate(phantom_2d.fixed), phantom_2d.aligned.array.ravel()
    np.testing.assert_array_equal(simulated.affine, phantom_2d.fixed.affine)
    assert (
        np.corrcoef(simulated.array.ravel(), truth)[0, 1]
        > np.corrcoef(phantom_2d.fixed.array.ravel(), truth)[0, 1] + 0.1
    )


def test_a_small_offset_is_corrected_and_a_large_one_is_not(aligned_pairs):
    fixed, moving = aligned_pairs[0]
    shifted = [(fixed, moved(moving, (4.0, 0.0)))]
    found = TrainingSet(shifted, Features(), max_offset_voxels=3).validation[0].transform
    np.testing.assert_allclose(found.map_points(np.zeros(2)), [4, 0], atol=0.7)
    assert TrainingSet(shifted, Features(), max_offset_voxels=0.5).validation[0].transform is None


def test_many_pairs_are_cropped_to_a_bounded_size(aligned_pairs, monkeypatch):
    monkeypatch.setattr(training_set, "_BYTES", (2 * 24 + 29) * 3 * 2500)
    assert all(2000 < pair.usable.size <= 2500 for pair in TrainingSet(aligned_pairs, Features()).everything)


def test_a_fine_pair_is_kept_only_at_the_spacing_that_is_learned(aligned_pairs):
    held_out = TrainingSet(aligned_pairs, Features(), spacing_mm=8).validation[0]
    np.testing.assert_allclose([held_out.fixed.grid.spacing_mm, held_out.moving.grid.spacing_mm], 8)


def test_a_registered_pair_is_read_when_it_is_needed(phantom_files, phantom_2d):
    pair = Registered((phantom_files["fixed"], phantom_files["moving"]), phantom_2d.transform, None)
    assert TrainingSet([pair], Features()).validation[0].transform is phantom_2d.transform


def test_unrelated_scans_give_a_model_that_is_doubted(aligned_pairs):
    rng = np.random.default_rng(0)
    noise = [(fixed, fixed.with_array(rng.random(fixed.array.shape))) for fixed, _ in aligned_pairs]
    assert doubts(mmreg.train("lmca", noise, smoothness=1, **QUICK["lmca"]))


def test_bad_examples_and_settings_are_refused_by_name(aligned_pairs, phantom_3d):
    fixed, moving = aligned_pairs[0]
    tiny = Image(fixed.array[40:55, 50:65], fixed.affine, "tiny")
    for examples, settings, cause in [
        ([], {}, "no pairs"),
        ([fixed, moving], {}, "must be a pair"),
        ([(fixed, moved(moving, (5000.0, 0.0)))], {}, "do not overlap"),
        ([(tiny, tiny)], {}, r"tiny and tiny share only \d+ voxels"),
        ([(fixed, moving.with_array(0 * moving.array))], {}, "constant"),
        ([(fixed, phantom_3d.aligned)], {}, "is 2D but .* is 3D"),
        ([(fixed, moving), (phantom_3d.fixed, phantom_3d.aligned)], {}, "unlike the first pair"),
        (aligned_pairs, {"bits": 8}, "embedding has no setting bits"),
        (aligned_pairs, {"near_voxels": 9, "far_voxels": 3}, "far_voxels must be at least"),
        (aligned_pairs, {"near_voxels": 100, "far_voxels": 100, "spacing_mm": 8}, "near_voxels"),
    ]:
        with pytest.raises(InputError, match=cause):
            mmreg.train("embedding", examples, **settings)
    with pytest.raises(InputError, match="no training method called 'magic'"):
        mmreg.train("magic", aligned_pairs)


@pytest.mark.parametrize("method", ["embedding", "regression", "hashing", "bmm"])
def test_training_stops_at_once_when_cancelled(method, aligned_pairs):
    cancel, late = threading.Event(), []

    def progress(report):
        late.extend([report] * cancel.is_set())
        if report.cost is not None:
            cancel.set()

    with pytest.raises(mmreg.Cancelled):
        mmreg.train(method, aligned_pairs, progress=progress, cancel=cancel, **QUICK[method])
    assert not late
