from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from napari_mmreg import load_model, write_image
from napari_mmreg.viewer.layers.cost_maps import CostMap
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.world import from_lps
from napari_mmreg.viewer.widgets.register.widget import Register
from napari_mmreg.viewer.widgets.review.maps import MapsTab
from napari_mmreg.viewer.widgets.train.widget import Train


@pytest.fixture
def train(qtbot, model, aligned_pairs):
    for image in aligned_pairs[0]:
        add_image(model, image)
    qtbot.addWidget(widget := Train(model))
    widget.forms["embedding"].controls["steps"].value = 40
    return widget


def test_a_model_from_layers_reaches_register_and_a_file(viewer, dock, finish, answer, aligned_pairs, tmp_path):
    for image in aligned_pairs[0]:
        add_image(viewer, image)
    train, register = dock("Train"), dock("Register")
    train.train_button.click()
    assert "nothing to learn from" in train.runner.message.text()
    train.layers_button.click()
    train.forms["embedding"].controls["steps"].value = 40
    train.name.setText("<b>mine")
    train.train_button.click()
    assert "<b>mine is now in Register" in finish(train)
    assert "<b>mine" in register.form.controls["similarity"].choices
    assert "Equal error rate of MIND" in train.models.scores.text() and train.runner.curve.stages
    answer(tmp_path / "kept", tmp_path / "kept.mmreg")
    train.models.save_button.click()
    finish(train)
    assert load_model(tmp_path / "kept.mmreg").info.method == "embedding"
    train.models.load_button.click()
    assert finish(train) == "Loaded kept."
    train.models.sides.setCurrentText("The other way round")
    train.models.insist.click()
    assert train.workspace.models["kept"].swapped and train.workspace.models["kept"].info.insists


def test_the_verdict_shows_both_errors_and_names_a_pair_that_does_not_match(train, finish, aligned_pairs):
    stranger = replace(aligned_pairs[1][1], name="stranger")
    train.add_examples([(aligned_pairs[0][0], stranger), *aligned_pairs])
    train.train_button.click()
    message = finish(train)
    assert "mm off, and auto" in message and "Pair 1 (phantom CT and stranger) does not match" in message
    assert "Error of auto after the same warp" in train.models.scores.text()


def test_images_opened_later_are_proposed_as_the_pair(qtbot, model, aligned_pairs):
    qtbot.addWidget(train := Train(model))
    assert [add_image(model, image) for image in aligned_pairs[0]] == [train.fixed.layer, train.moving.layer]


def test_neither_cancelling_nor_training_again_loses_a_model(train, finish, embedding):
    train.workspace.add_model("embedding", embedding)
    train.layers_button.click()
    train.train_button.click()
    train.runner.cancel_button.click()
    assert "Cancelled" in finish(train) and train.workspace.models == {"embedding": embedding}
    train.train_button.click()
    assert "embedding 2" in finish(train) and train.workspace.models["embedding"] is embedding


def test_examples_come_from_files_and_tables_and_can_be_removed(train, finish, answer, aligned_pairs, tmp_path):
    for image, name in zip(aligned_pairs[1], ("a.nii", "b.nii"), strict=True):
        write_image(image, tmp_path / name)
    (tmp_path / "t.csv").write_text("fixed,moving\nb.nii,a.nii\n")
    answer(tmp_path / "a.nii", tmp_path / "b.nii", tmp_path / "t.csv", tmp_path / "t.csv")
    train.files_button.click()
    train.table_button.click()
    finish(train)
    assert [entry.names for entry in train.examples] == [("a.nii", "b.nii"), ("b.nii", "a.nii")]
    train.table.setCurrentItem(train.table.topLevelItem(1))
    train.remove_button.click()
    assert train.table.topLevelItemCount() == 1
    train.models.load_button.click()
    assert "is not a model" in finish(train)


def test_labelled_scans_switch_the_method_and_replace_their_earlier_selves(train, phantom_2d):
    for _ in range(2):
        train.add_examples([(phantom_2d.fixed, phantom_2d.fixed_labels, "fixed")])
    assert (train.method.currentText(), train.table.topLevelItemCount()) == ("segmentation", 1)


def test_a_regression_model_adds_its_simulated_image(train, finish, model):
    train.method.setCurrentText("regression")
    train.forms["regression"].controls["samples"].value = 2000
    train.layers_button.click()
    train.train_button.click()
    finish(train)
    train.models.simulate_button.click()
    finish(train)
    assert model.layers[-1].name == f"{model.layers[0].name} simulated"


@pytest.fixture
def maps(qtbot, model, pair_2d):
    qtbot.addWidget(tab := MapsTab(model))
    return tab


def show(qtbot, tab, kind, similarity=None):
    tab.similarity.setCurrentText(similarity or tab.similarity.currentText())
    tab.kind.setCurrentText(kind)
    qtbot.waitUntil(lambda: not tab.runner.busy and tab.maps.map.layer is not None, timeout=300_000)


def test_the_distance_map_follows_a_drag_and_marks_its_minimum(qtbot, maps, model, embedding, phantom_2d):
    assert maps.maps.comparison is None and not maps.runner.busy
    maps.workspace.add_model("mine", embedding)
    show(qtbot, maps, CostMap.DISTANCE, "mine")
    before, point = np.asarray(maps.maps.map.layer.data), phantom_2d.organ_points()[0]
    event = SimpleNamespace(type="mouse_press", position=from_lps(model, point))
    next(model.layers.selection.active.mouse_drag_callbacks[-1](maps.maps.marks.layer, event))
    qtbot.waitUntil(lambda: np.allclose(maps.maps.marks.layer.data[0], phantom_2d.fixed.grid.to_index(point)))
    distances = np.asarray(maps.maps.map.layer.data)
    assert not np.array_equal(distances, before)
    assert distances[tuple(np.rint(maps.maps.marks.layer.data[1]).astype(int))] == np.nanmin(distances)
    profile = maps.profile.stages[0][1]
    assert profile[len(profile) // 2] < np.quantile(profile, 0.25)
    model.layers.remove(maps.maps.marks.layer)
    qtbot.waitUntil(lambda: maps.kind.currentText() == CostMap.OFF and maps.maps.map.layer is None)


def test_the_cross_stays_in_the_slice_on_screen_and_a_search_goes_to_the_best_of_all(qtbot, pair_3d, dock, finish):
    tab, viewer = dock("Review").maps, pair_3d.viewer
    show(qtbot, tab, CostMap.DISTANCE)
    viewer.dims.set_current_step(0, 12)
    qtbot.waitUntil(lambda: tab.maps.best[2] == pytest.approx(viewer.dims.point[0]))
    tab.search_button.click()
    assert "best match of all" in finish(tab)
    best = pair_3d.shown.transform.inverse().map_points(tab.maps.comparison.nearest(tab.maps.point))
    assert viewer.dims.point[0] == pytest.approx(best[2], abs=3.2)


def test_the_mismatch_map_is_live_during_a_registration(qtbot, maps, model, finish, phantom_2d):
    maps.workspace.show(None)
    show(qtbot, maps, CostMap.MISMATCH)
    organs = phantom_2d.fixed_labels.array > 0
    before, layer = np.asarray(maps.maps.map.layer.data)[organs].mean(), maps.maps.map.layer
    qtbot.addWidget(register := Register(model))
    register.register_button.click()
    finish(register)
    qtbot.waitUntil(
        lambda: maps.maps.comparison.transform is maps.workspace.shown.transform and not maps._redraw.isActive()
    )
    assert maps.maps.map.layer is layer and np.asarray(layer.data)[organs].mean() < before
