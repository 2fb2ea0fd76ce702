from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication

import napari_mmreg as mmreg
from napari_mmreg.evaluation.overlap import dice
from napari_mmreg.io import Labels
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.world import from_lps
from napari_mmreg.viewer.state.classes import BACKGROUND_ID
from napari_mmreg.viewer.state.snapshot import capture
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.storage.workspace_file import read_snapshot, write_snapshot
from napari_mmreg.viewer.widgets.segment.prediction import PROBABILITY
from napari_mmreg.viewer.widgets.segment.widget import Segment
from napari_mmreg.workflows.phantom import ORGANS


@pytest.fixture
def settle(qtbot):
    """Waits for the widget's jobs, and returns their messages."""

    def wait(widget):
        qtbot.waitUntil(lambda: not widget.runner.busy and not widget.predicting, timeout=300_000)
        QApplication.processEvents()  # the redraw
        return widget.runner.message.text() + widget.predictions.runner.message.text()

    return wait


@pytest.fixture
def model(model):
    """Emptied at the end, as closing a window does, so that no autosave is left pending."""
    yield model
    model.layers.clear()


@pytest.fixture
def widget(model, qtbot, phantom_3d):
    add_image(model, phantom_3d.fixed)
    qtbot.addWidget(made := Segment(model))
    return made


def scribble(widget, truth, *labels):
    """Strokes of the phantom's liver (1), and of the rest as background (0)."""
    rows = np.zeros(truth.array.shape, bool)
    rows[::4, ::4] = True
    for label in labels:
        widget.labels_layer().data_setitem(np.nonzero(rows & ((truth.array == 1) == label)), label or BACKGROUND_ID)


def test_paint_predict_accept_and_undo_in_a_window(viewer, dock, settle, phantom_3d):
    truth = phantom_3d.fixed_labels
    add_image(viewer, phantom_3d.fixed)
    widget = dock("Segment")
    widget.new_button.click()
    settle(widget)
    strokes = widget.labels_layer()
    assert (strokes.mode, strokes.selected_label, viewer.layers.selection.active) == ("paint", 1, strokes)
    widget.table.item(1, 0).setText("<b>liver")
    scribble(widget, truth, 1)
    assert "Only <b>liver is painted; paint the background" in settle(widget)
    scribble(widget, truth, 0)
    assert settle(widget) == ""
    painted = strokes.data.copy()
    assert viewer.layers.selection.active is strokes
    assert dice(truth.array[22], viewer.layers["Prediction"].data[22][..., 3] // 255, [1])[1] > 0.85
    assert float(widget.table.item(1, 2).text()) == pytest.approx(np.sum(truth.array == 1) * 0.64**3, rel=0.15)
    widget.predictions.shown.setCurrentText(PROBABILITY)
    assert viewer.layers["Probability"].data[22][truth.array[22] == 1].mean() > 0.8

    widget.accept_button.click()
    settle(widget)
    assert dice(truth.array, widget.labels_layer().data, [1])[1] > 0.85
    assert set(np.unique(widget.labels_layer().data)) == {0, 1}
    widget.undo_button.click()
    settle(widget)
    assert (widget.labels_layer(), strokes.visible) == (strokes, True)
    np.testing.assert_array_equal(strokes.data, painted)


def test_undo_never_discards_edits_to_accepted_labels(widget, settle, phantom_3d):
    widget.new()
    settle(widget)
    scribble(widget, phantom_3d.fixed_labels, 0, 1)
    settle(widget)
    widget.accept()
    settle(widget)
    assert widget.undo_button.isEnabled()
    widget.labels_layer().paint((2, 2, 2), 1)
    assert not widget.undo_button.isEnabled()
    settle(widget)


def test_naparis_undo_and_redo_predict_again_and_are_autosaved(widget, settle, phantom_3d, tmp_path):
    widget.new()
    settle(widget)
    strokes, autosave = widget.labels_layer(), widget.workspace.part(Autosave)
    scribble(widget, phantom_3d.fixed_labels, 1, 0)
    settle(widget)
    autosave.saved(strokes)
    strokes.undo()
    assert "Only class 1 is painted" in settle(widget) and widget.prediction is None
    autosave.flush().result()
    (kept,) = (tmp_path / "autosave").iterdir()
    assert set(np.unique(read_snapshot(kept, print).layers[-1].scan.image.array)) == {0, 1}
    strokes.redo()
    settle(widget)
    prediction = widget.prediction
    strokes.redo()  # with nothing left to redo
    assert prediction.ids == [0, 1] and not widget.predicting


def test_the_scan_to_paint_is_shown_alone(qtbot, pair_2d, model, settle):
    pair_2d.part(Display)
    qtbot.addWidget(widget := Segment(model))
    for scan in (pair_2d.roles["fixed"], pair_2d.roles["moving"]):
        widget.image.layer = scan
        widget.new()
        settle(widget)
        assert [layer.name for layer in model.layers if layer.visible] == [scan.name, f"{scan.name} strokes"]


def test_classes_with_high_numbers_can_be_painted(widget, settle):
    widget.table.label = widget.classes.add(1001)
    widget.new()
    settle(widget)
    assert widget.labels_layer().selected_label == 1001 <= np.iinfo(widget.labels_layer().data.dtype).max


def test_fill_between_slices_can_be_undone(widget, settle):
    widget.predictions.live.setChecked(False)
    widget.new()
    settle(widget)
    widget.fill_button.click()
    assert "paint class 1 on two slices" in settle(widget)
    data = widget.labels_layer().data
    data[[5, 9], 10:20, 10:20] = 1
    widget.fill_button.click()
    settle(widget)
    assert np.sum(data == 1) == 500
    assert float(widget.table.item(1, 1).text()) == pytest.approx(500 * 0.64**3, abs=0.1)
    widget.undo_button.click()
    settle(widget)
    assert np.sum(data == 1) == 200


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
@pytest.mark.parametrize("turn", [0, 0.3])
def test_labels_are_saved_on_the_native_grid_with_their_legend(
    model, qtbot, settle, answer, phantom_3d, tmp_path, suffix, turn
):
    turned = mmreg.LinearTransform.rigid(np.array([turn, 0, 0])).matrix @ phantom_3d.fixed.grid[::-1].affine
    scan = mmreg.Image(phantom_3d.fixed.array.transpose(2, 0, 1), turned[:, [2, 0, 1, 3]], "sagittal")
    add_image(model, scan)
    qtbot.addWidget(widget := Segment(model))
    widget.predictions.live.setChecked(False)
    widget.new()
    settle(widget)
    widget.classes.rename(1, "Leber")
    widget.classes.recolour(1, (0.0, 0.5, 1.0))
    layer = widget.labels_layer()
    layer.data[14:19, 10:15, 30:35] = 1
    answer(path := tmp_path / f"saved{suffix}")
    widget.save_button.click()
    settle(widget)
    saved = mmreg.read_labels(path)
    assert (saved.array.shape, saved.names[1], saved.colours[1]) == (scan.array.shape, "Leber", (0.0, 0.5, 1.0))
    np.testing.assert_allclose(saved.affine, scan.affine, atol=1e-3)
    centre = saved.grid.to_world(np.argwhere(saved.array == 1).mean(0))
    np.testing.assert_allclose(centre[::-1], layer.data_to_world((16, 12, 32)), atol=2)

    answer(path)
    widget.load_button.click()
    settle(widget)
    assert widget.labels_layer() is not layer
    assert widget.classes.holds_strokes(widget.labels_layer())
    assert dice(layer.data, widget.labels_layer().data, [1])[1] > 0.9


def test_loaded_and_chosen_labels_join_the_classes_by_name(widget, model, settle, answer, phantom_3d, tmp_path):
    truth = phantom_3d.fixed_labels
    widget.classes.rename(1, "spleen")
    mmreg.write_labels(Labels(truth.array, truth.affine, names=ORGANS), tmp_path / "organs.nii")
    answer(tmp_path / "organs.nii")
    widget.load_button.click()
    assert "renumbered" in settle(widget)
    liver = next(label for label, name in widget.classes.names.items() if name == "liver")
    np.testing.assert_array_equal(widget.labels_layer().data == 1, truth.array == 4)
    np.testing.assert_array_equal(widget.labels_layer().data == liver, truth.array == 1)
    assert not widget.classes.holds_strokes(widget.labels_layer())

    own = add_image(model, Labels(truth.array, truth.affine, "unnamed"))
    widget.labels.layer = own
    widget.labels.activated.emit(widget.labels.currentIndex())
    settle(widget)
    assert widget.labels_layer() is own
    np.testing.assert_array_equal(own.data, truth.array)


def test_bad_requests_say_what_to_do_and_change_nothing(widget, model, settle, answer, phantom_3d, tmp_path):
    widget.predict_button.click()
    assert "click New labels" in settle(widget)
    truth = phantom_3d.fixed_labels
    mmreg.write_labels(replace(truth, affine=truth.affine + np.eye(4, k=3) * 900), tmp_path / "far.nii")
    answer(tmp_path / "far.nii")
    widget.load_button.click()
    assert "does not overlap" in settle(widget)
    assert len(model.layers) == 1
    widget.new()
    settle(widget)
    for button, message in ((widget.accept_button, "no prediction yet"), (widget.train_button, "Nothing is painted")):
        button.click()
        assert message in settle(widget)
    scribble(widget, truth, 1)
    widget.remove_button.click()
    assert "erase it there first" in settle(widget)
    widget.table.item(1, 0).setText("Background")
    assert "Another class" in settle(widget)
    assert widget.table.item(1, 0).text() == "class 1"


@pytest.mark.parametrize("interrupt", ["cancel", "delete the scan"])
def test_an_interrupted_prediction_leaves_the_strokes(widget, model, settle, phantom_3d, interrupt):
    widget.predictions.live.setChecked(False)
    widget.new()
    settle(widget)
    strokes = widget.labels_layer()
    scribble(widget, phantom_3d.fixed_labels, 0, 1)
    settle(widget)
    painted = strokes.data.copy()
    widget.predict()
    widget.predictions.runner.cancel() if interrupt == "cancel" else model.layers.remove(model.layers[0])
    settle(widget)
    assert [layer for layer in model.layers if "Prediction" in layer.name] == []
    np.testing.assert_array_equal(strokes.data, painted)


def test_labelled_scans_of_both_sides_go_to_train(viewer, dock, settle, finish, phantom_2d):
    images = [add_image(viewer, getattr(phantom_2d, side)) for side in ("fixed", "moving")]
    widget = dock("Segment")
    for image, truth in zip(images, (phantom_2d.fixed_labels, phantom_2d.moving_labels), strict=True):
        widget.image.layer = image
        widget.new()
        settle(widget)
        scribble(widget, truth, 0, 1)
        settle(widget)
        assert widget.prediction.ids == [0, 1]
    widget.train_button.click()
    assert "Sent" in settle(widget)
    train = dock("Train")
    train.forms["segmentation"].controls["trees"].value = 10
    train.forms["segmentation"].controls["copies"].value = 4
    train.train_button.click()
    finish(train)
    (trained,) = widget.workspace.models.values()
    assert dice(phantom_2d.moving_labels.array, trained.segment(phantom_2d.moving).array, [1])[1] > 0.8


def painted(widget, settle, image, truth):
    widget.image.layer = image
    widget.new()
    settle(widget)
    scribble(widget, truth, 0, 1)
    settle(widget)
    return widget.labels_layer()


def test_the_prediction_stays_while_it_is_corrected_and_leads_to_doubtful_slices(widget, model, settle, phantom_3d):
    widget.predictions.doubt_button.click()
    assert "no prediction yet" in settle(widget)
    strokes = painted(widget, settle, model.layers[0], phantom_3d.fixed_labels)
    prediction, shown = widget.prediction, model.layers["Prediction"]
    widget.predictions.live.setChecked(False)
    strokes.paint((2, 2, 2), 1)
    assert "Click Predict" in settle(widget)
    assert widget.prediction is prediction and shown in model.layers and widget.table.item(1, 2).text()
    widget.predictions.doubt_button.click()
    first = model.dims.point[0]
    assert first == pytest.approx(from_lps(model, prediction.least_certain(0))[0])
    widget.predictions.doubt_button.click()
    assert model.dims.point[0] != first


def test_choosing_the_strokes_again_hides_the_accepted_labels(widget, model, settle, phantom_3d):
    strokes = painted(widget, settle, model.layers[0], phantom_3d.fixed_labels)
    widget.accept()
    settle(widget)
    accepted, widget.labels.layer = widget.labels_layer(), strokes
    widget.labels.activated.emit(widget.labels.currentIndex())
    settle(widget)
    assert (strokes.visible, accepted.visible, accepted.metadata["mmreg guided"]) == (True, False, "predicted")


def test_a_labelled_scan_keeps_its_side_and_adopted_strokes_get_a_fitting_brush(widget, model, settle, phantom_3d):
    first, (second, third) = model.layers[0], (add_image(model, phantom_3d.moving) for _ in range(2))
    strokes = add_image(model, widget.classes.blank(phantom_3d.fixed.grid, "restored"))
    widget.classes.attach(first, strokes, strokes=True)
    widget.workspace.choose(third, second)
    settle(widget)
    assert (widget.classes.side_of(first), strokes.brush_size) == ("fixed", 1)


def test_strokes_on_both_scans_register_in_one_click(viewer, dock, settle, finish, phantom_2d, tmp_path):
    images = [add_image(viewer, getattr(phantom_2d, side)) for side in ("fixed", "moving")]
    widget = dock("Segment")
    painted(widget, settle, images[0], phantom_2d.fixed_labels)
    widget.register_button.click()
    assert "has no outlines" in finish(dock("Register"))
    painted(widget, settle, images[1], phantom_2d.moving_labels)
    widget.register_button.click()
    finish(dock("Register"))
    (run,) = widget.workspace.runs
    assert dice(phantom_2d.moving_labels.array, run.case().moving_outlines.array, [1])[1] > 0.9
    assert dice(phantom_2d.fixed_labels.array, run.result.warp(phantom_2d.moving_labels).array, [1])[1] > 0.9
    assert "outlines" in run.title
    write_snapshot(capture(widget.workspace)(), tmp_path / "kept.mmws")
    ((kept, _),) = read_snapshot(tmp_path / "kept.mmws", print).runs
    np.testing.assert_array_equal(kept.case().fixed_outlines.array, run.outlines["fixed_outlines"].array)


def test_a_proposal_is_corrected_and_joins_the_training_set(viewer, dock, settle, phantom_2d):
    truth = Labels(phantom_2d.moving_labels.array, phantom_2d.moving_labels.affine, names=ORGANS)
    examples = [(phantom_2d.fixed, phantom_2d.fixed_labels, "fixed"), (phantom_2d.moving, truth, "moving")]
    add_image(viewer, phantom_2d.moving)
    widget = dock("Segment")
    assert widget.proposals.isHidden()
    widget.classes.rename(1, "spleen")
    widget.workspace.add_model("organs", mmreg.train("segmentation", examples, trees=10, copies=3))
    widget.proposals.button.click()
    settle(widget)
    assert widget.side.currentText() == "moving"
    assert dice(np.uint8(truth.array == 4), widget.prediction.labels(truth.grid), [1])[1] > 0.8
    widget.undo_button.click()
    settle(widget)
    assert widget.prediction is None
    widget.proposals.button.click()
    settle(widget)
    widget.labels_layer().data_setitem(np.nonzero((truth.array == 4) & (np.indices(truth.grid.shape)[0] % 3 == 0)), 254)
    settle(widget)
    widget.train_button.click()
    settle(widget)
    ((_, labels, side),) = (entry.read() for entry in dock("Train").examples)
    liver = next(label for label, name in labels.names.items() if name == "liver")
    assert dice(truth.array, np.uint8(labels.array == liver), [1])[1] > 0.85
    assert np.sum(labels.array == 1) < 0.1 * np.sum(truth.array == 4)
    assert (side, labels.predicted) == ("moving", True)
