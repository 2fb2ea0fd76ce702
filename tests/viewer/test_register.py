import gc
import re
import threading
from functools import cache
from types import ModuleType

import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from qtpy.QtWidgets import QPushButton

from napari_mmreg import io, similarity
from napari_mmreg.geometry import Image, LinearTransform
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.registration import RegistrationProgress, RegistrationSettings, Result
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.widgets.register.widget import Register
from napari_mmreg.workflows.runs import cases

START_COMPILING = kernels._process.__wrapped__


class Engine:
    """Stands in for `register`: it reports one transform, and waits to be let go or cancelled."""

    def __init__(self):
        self.go, self.ended = threading.Event(), threading.Event()
        self.shift = LinearTransform.rigid(0.0, np.array([20.0, 0]))

    def __call__(self, fixed, moving, *, progress, **options):
        self.options = options
        progress(RegistrationProgress("rigid", 0.5, 1.0, self.shift))
        try:
            while not self.go.wait(0.005):
                check_cancelled()
        finally:
            self.ended.set()
        return Result(self.shift, fixed.grid, RegistrationSettings(), 0.1, ("The pose is ambiguous.",))


@pytest.fixture
def engine(monkeypatch):
    engine = Engine()
    monkeypatch.setattr(cases, "register", engine)
    yield engine
    engine.go.set()


@pytest.fixture
def widget(qapp, model, phantom_2d):
    add_image(model, phantom_2d.fixed)
    add_image(model, phantom_2d.moving)
    return Register(model)


def start(widget, qtbot):
    widget.register_button.click()
    qtbot.waitUntil(lambda: bool(widget.workspace.shown and widget.workspace.shown.is_live), timeout=120_000)
    qtbot.waitUntil(lambda: widget.workspace.shown.transform.matrix[0, 2] == 20)


def test_a_layer_moved_by_hand_registers_and_the_saved_transform_fits_its_file(
    viewer, dock, finish, answer, phantom_2d, tmp_path
):
    fixed, moving = add_image(viewer, phantom_2d.fixed), add_image(viewer, phantom_2d.moving)
    moving.affine = by_hand = np.array([[1, 0, 9], [0, 1, -12], [0, 0, 1.0]])
    widget = dock("Register")
    assert (widget.fixed.layer, widget.moving.layer) == (fixed, moving) and not widget.advanced.isExpanded()
    widget.register_button.click()
    assert not widget.register_button.isEnabled()
    assert finish(widget).startswith("Run 1 took") and widget.runner.curve.stages
    assert [layer.name for layer in viewer.layers[2:]] == [widget.display.view.compare.value]
    assert np.array_equal(moving.data, phantom_2d.moving.array) and np.array_equal(moving.affine.affine_matrix, by_hand)
    answer(tmp_path / "transform.h5")
    widget.save_button.click()
    finish(widget)
    saved, points = sitk.ReadTransform(str(tmp_path / "transform.h5")), phantom_2d.organ_points()[::10]
    errors = np.linalg.norm(
        [saved.TransformPoint(x) for x in points.tolist()] - phantom_2d.transform.map_points(points), axis=1
    )
    assert errors.mean() < 2.7
    widget.keep_button.click()
    finish(widget)
    assert viewer.layers["phantom MR registered"].data.shape == fixed.data.shape


def test_overlays_are_live_and_warnings_are_shown(widget, engine, qtbot, finish):
    start(widget, qtbot)
    widget.views.buttons[Compare.CHECKERBOARD].click()
    live = np.asarray(widget.viewer.layers["Checkerboard"].data)
    widget.display.view.before = True
    assert np.abs(live - np.asarray(widget.viewer.layers["Checkerboard"].data, int)).mean() > 3
    engine.go.set()
    assert "doubtful" in finish(widget) and "ambiguous" in widget.verdict.text()


def test_cancel_leaves_no_layer_and_keeps_the_previous_result(widget, engine, qtbot, finish):
    start(widget, qtbot)
    widget.runner.cancel_button.click()
    assert finish(widget).startswith("Cancelled") and len(widget.viewer.layers) == 2
    previous = widget.workspace.add_run(widget.workspace.unregistered()())
    start(widget, qtbot)
    widget.runner.cancel_button.click()
    finish(widget)
    assert widget.workspace.shown is previous and widget.workspace.runs == [previous]


def test_painting_and_deleting_layers_during_a_run_lose_nothing(widget, engine, qtbot, finish):
    viewer = widget.viewer
    painting = viewer.add_labels(np.zeros((96, 120), np.uint8))
    widget.fixed_mask.layer = painting
    start(widget, qtbot)
    assert viewer.layers.selection.active is painting
    painting.data[40, 40] = 1
    viewer.layers.remove("phantom MR")
    viewer.layers.remove(overlay := widget.display.view.compare.value)
    engine.go.set()
    assert finish(widget).startswith("Run 1")
    assert painting.data.sum() == 1 and not engine.options["fixed_mask"].array.any()
    assert overlay not in viewer.layers
    widget.register_button.click()
    assert finish(widget).startswith("No moving image is chosen")


def test_closing_the_viewer_stops_the_run(viewer, dock, engine, qtbot, phantom_2d):
    add_image(viewer, phantom_2d.fixed)
    add_image(viewer, phantom_2d.moving)
    start(dock("Register"), qtbot)
    viewer.close()
    assert engine.ended.wait(30)


def test_a_model_that_a_run_learned_joins_the_list(widget, finish, brief_learning):
    widget.form.controls["similarity"].value = "adaptive"
    widget.register_button.click()
    assert "learned in run 1" in finish(widget) and "learned in run 1" in widget.form.controls["similarity"].choices
    assert widget.workspace.shown.similarity.info.method == "embedding"


def test_models_points_and_a_start_reach_the_engine(widget, engine, finish, answer, tmp_path):
    engine.go.set()
    model, workspace = similarity.named("mind"), widget.workspace
    workspace.add_model("ct-mr", model)
    widget.form.controls["similarity"].value = "ct-mr"
    pose, corners = LinearTransform.rigid(1.0, np.array([5.0, 6])), np.array([[0.0, 0], [50, 0], [0, 50]])
    workspace.points = (*(PointPair(x, pose.map_points(x), "start") for x in corners), PointPair(*corners[:2]))
    widget.register_button.click()
    finish(widget)
    assert engine.options["similarity"] is model and np.allclose(engine.options["initial"].matrix, pose.matrix)
    fixed, moving = engine.options["landmarks"]
    assert np.array_equal([fixed.positions, moving], corners[:2, None])
    io.write_transform(pose.inverse(), tmp_path / "start.tfm")
    answer(tmp_path / "start.tfm")
    widget.start_from.textActivated.emit(widget.start_from.itemText(2))
    widget.register_button.click()
    assert finish(widget).startswith("Starting points are placed")
    workspace.points = ()
    widget.register_button.click()
    finish(widget)
    assert np.allclose(engine.options["initial"].matrix, pose.inverse().matrix)


@pytest.mark.parametrize(
    ("array", "cause"), [(np.ones((30, 30)), "constant|same value|one value"), (np.arange(27.0).reshape(3, 3, 3), "3D")]
)
def test_bad_images_get_a_message_and_leave_nothing(widget, finish, array, cause):
    widget.moving.layer = add_image(widget.viewer, Image(array, np.eye(array.ndim + 1), "odd one"))
    widget.register_button.click()
    assert re.search(f"odd one.*({cause})", finish(widget))
    assert len(widget.viewer.layers) == 3 and not widget.workspace.runs


def test_swapping_takes_masks_and_points_along_and_other_images_drop_them(pair_2d, phantom_2d):
    before, pair = dict(pair_2d.roles), PointPair(np.zeros(2), np.ones(2))
    pair_2d.points = (pair,)
    pair_2d.assign("fixed", before["moving"])
    assert (pair_2d.roles["moving"], pair_2d.roles["moving_labels"]) == (before["fixed"], before["fixed_labels"])
    assert pair_2d.points[0].fixed is pair.moving and pair_2d.shown is None
    pair_2d.assign("fixed", add_image(pair_2d.viewer, phantom_2d.aligned))
    assert pair_2d.roles["fixed_labels"] is None and pair_2d.points == ()
    pair_2d.restore_run(pair_2d.runs[0])
    assert pair_2d.is_current(pair_2d.runs[0]) and pair_2d.points == (pair,)


def test_a_run_waits_for_the_compiling_process(monkeypatch, tmp_path):
    (tmp_path / "slow.py").write_text(f"def warm_up(): open({str(tmp_path / 'done')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(kernels, "_process", cache(START_COMPILING))
    kernels.wait_until_compiled(lambda progress: None, ModuleType("slow"))
    assert (tmp_path / "done").exists()


def test_a_run_outlives_its_closed_dock(viewer, dock, engine, qtbot, phantom_2d):
    add_image(viewer, phantom_2d.fixed)
    add_image(viewer, phantom_2d.moving)
    start(dock("Register"), qtbot)
    viewer.window.remove_dock_widget("all")
    gc.collect()
    engine.go.set()
    qtbot.waitUntil(lambda: bool(workspace_of(viewer).runs), timeout=60_000)
    gc.collect()
    assert workspace_of(viewer).shown.number == 1


def test_plain_zarr_layers_register_with_nothing_set_while_the_user_scrolls(viewer, dock, qtbot, phantom_3d):
    grid, points = phantom_3d.fixed.grid, phantom_3d.organ_points()
    for image in (phantom_3d.fixed, phantom_3d.moving):
        levels = [zarr.array(image.array[::step, ::step, ::step], chunks=(10, 10, 10)) for step in (1, 2)]
        viewer.add_image(levels, scale=grid.spacing_mm, translate=grid.affine[2::-1, 3])
    widget = dock("Register")
    buttons = {button.text(): button for button in widget.findChildren(QPushButton)}
    buttons["Register"].click()
    assert buttons["Cancel"].isEnabled()

    def scroll_until_done():
        viewer.dims.set_current_step(0, (viewer.dims.current_step[0] + 7) % 40)
        return buttons["Register"].isEnabled()

    qtbot.waitUntil(scroll_until_done, timeout=300_000)
    found = widget.workspace.runs[0].transform.map_points(points)
    assert np.linalg.norm(found - phantom_3d.transform.map_points(points), axis=1).mean() < 0.6 * grid.spacing_mm[0]
