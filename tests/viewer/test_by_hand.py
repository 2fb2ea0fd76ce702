from dataclasses import replace

import numpy as np
import pytest
from napari.utils.key_bindings import KeymapHandler

from napari_mmreg.evaluation import Pose
from napari_mmreg.geometry import Grid, LinearTransform, sample
from napari_mmreg.viewer.layers.crosshair import Crosshair, Press
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.region import enclosed
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.storage.study_export import recorded
from napari_mmreg.viewer.widgets.review.by_hand import HandTab


@pytest.fixture
def tab(qapp, pair_2d):
    return HandTab(pair_2d.viewer)


@pytest.fixture
def tab_3d(qapp, model, phantom_3d):
    workspace = workspace_of(model)
    for image in (phantom_3d.fixed, phantom_3d.moving):
        add_image(model, image)
    workspace.add_run(replace(workspace.unregistered()(), transform=phantom_3d.transform))
    return HandTab(model)


def drag(tab, *points, across=0, with_control=False):
    moved = tab.workspace.part(Crosshair).tool(Press(np.array(points[0], float), across, with_control))
    for point in points:
        moved(np.array(point, float))


def press(tab, key):
    handler = KeymapHandler()
    handler.keymap_providers = [tab.viewer]
    handler.press_key(key)


def test_what_is_dragged_stays_under_the_pointer_in_a_new_run_that_records_it(tab_3d, qtbot):
    tab, workspace = tab_3d, tab_3d.workspace
    first, crosshair = workspace.shown, workspace.part(Crosshair)
    grabbed = first.transform.map_points([10.0, 5, 0])
    tab.move_button.click()
    drag(tab, (10, 5, 0), (12, 5, 1), (16, 5, 8), across=1)
    assert np.allclose(workspace.shown.transform.map_points([16.0, 5, 8]), grabbed)
    right, up = np.array([[10.0, 0, 0], [0, 0, 10]])
    grabbed = workspace.shown.transform.map_points(crosshair.point + right)
    drag(tab, crosshair.point + right, crosshair.point + 2 * up, across=1, with_control=True)
    assert np.allclose(workspace.shown.transform.map_points(crosshair.point + up), grabbed)
    assert [run.number for run in workspace.runs] == [1, 2] and workspace.runs[0] is first
    assert not workspace.shown.is_judged
    qtbot.waitUntil(lambda: workspace.shown.is_judged, timeout=120_000)
    (edit,) = recorded(workspace, workspace.shown)().edits
    assert edit.how == "shifted or turned by hand" and edit.mean_mm > 10
    tab.back_button.click()
    assert workspace.runs == [first] and workspace.shown is first


def test_keys_move_the_picture_as_it_is_seen_in_the_plane_under_the_pointer(tab_3d):
    tab, workspace = tab_3d, tab_3d.workspace
    point = np.zeros(3)
    tissue = workspace.shown.transform.map_points(point)
    tab.move_button.click()
    tab.step.setCurrentText("5 mm or °")
    for across, key, shift in ((None, "Down", (0, 5, 0)), (1, "Up", (0, 0, 5)), (2, "Left", (0, -5, 0))):
        workspace.part(Crosshair).hover(point, across)
        press(tab, key)
        point = point + shift
        assert np.allclose(workspace.shown.transform.map_points(point), tissue)
    tab.move_button.click()
    assert not tab.viewer.keymap  # the arrows step through the slices again


def test_a_field_sets_its_value_and_leaves_the_others_and_a_reviewed_run_is_left_alone(tab_3d):
    tab, workspace = tab_3d, tab_3d.workspace
    start = tab.nudges.pose
    tab.fields.turns[1].setValue(12)
    tab.fields.shifts[2].setValue(-7)
    pose = Pose.of(workspace.shown.transform, workspace.shown.fixed.image.grid)
    assert np.allclose(pose.shift_mm, (*start.shift_mm[:2], -7), atol=0.02)
    assert np.allclose(pose.turn_degrees, (start.turn_degrees[0], 12, start.turn_degrees[2]), atol=0.02)
    workspace.update_run(accepted := replace(workspace.shown, verdict="accepted"))
    tab.fields.shifts[0].setValue(3)
    assert workspace.runs[1] is accepted and (workspace.shown.number, workspace.shown.verdict) == (3, None)
    assert len(workspace.shown.edits) == 2


def test_a_clockwise_key_turns_the_picture_clockwise_in_2d(tab, pair_2d):
    centre = pair_2d.shown.fixed.image.grid.centre
    tissue, start = pair_2d.shown.transform.map_points(centre + np.array([50, 0])), tab.fields.turns[2].value()
    tab.move_button.click()
    press(tab, "Control-Right")
    assert np.allclose(pair_2d.shown.transform.inverse().map_points(tissue) - centre, (50, 0.87), atol=0.05)
    assert tab.fields.turns[2].value() == pytest.approx(start + 1, abs=0.11) and not tab.fields.shifts[2].isEnabled()


@pytest.mark.parametrize("by", ["box", "shapes"])
def test_refining_in_a_region_follows_that_region_only(qapp, model, phantom_2d, finish, by):
    fixed, workspace = phantom_2d.fixed, workspace_of(model)
    halves = fixed.grid.points() - np.where(fixed.grid.points()[..., :1] < 0, (0, 6), (0, -6))
    add_image(model, fixed), add_image(model, replace(fixed, array=sample(fixed, halves, fill=-1000), name="torn"))
    tab = HandTab(model)
    tab.box_button.click()
    finish(tab)
    for sign in (-1, 1):
        if by == "box":
            tab.box_button.isChecked() or tab.box_button.click()
            drag(tab, (sign * 15, -90), (sign * 140, 90))
        else:
            tab.shapes.layer = model.add_shapes([[[-90, sign * 15], [90, sign * 140]]], units=("mm", "mm"))
        assert "Region" in model.layers
        workspace.show(
            replace(workspace.shown, transform=LinearTransform.identity(2), number=0, settings=None, edits=())
        )
        tab.refine_button.click()
        finish(tab)
        run, point = workspace.shown, sign * np.array([[30.0, 0], [110, 0]])
        assert np.allclose(run.transform.map_points(point) - point, (0, -6 * sign), atol=1)
        assert "in a region" in run.title and "in a region" in run.edits[-1].how


def test_a_box_takes_its_depth_from_a_second_plane_and_one_beside_the_image_is_refused(tab_3d, finish):
    tab = tab_3d
    tab.box_button.click()
    drag(tab, (0, 0, 5), (20, -40, 5))
    assert tab.region.box.tolist() == [[0, -40, -10], [20, 0, 20]]
    drag(tab, (0, -9, 0), (30, -9, 50), across=1)
    assert tab.region.box.tolist() == [[0, -40, 0], [30, 0, 50]]
    drag(tab, (900, 0, 5), (920, 40, 5))
    tab.refine_button.click()
    assert "next to nothing" in finish(tab) and len(tab.workspace.runs) == 1


def test_shapes_reach_through_the_volume_or_between_their_slices():
    def square(z, half):
        return np.array([(10 + x * half, 10 + y * half, z) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))])

    grid = Grid.aligned((12, 20, 20))
    assert enclosed([square(3, 2.5)], grid).array.sum((1, 2)).tolist() == [25] * 12
    areas = enclosed([square(3, 2.5), square(8, 1.5)], grid).array.sum((1, 2))
    assert areas.tolist() == [0, 0, 0, 25, 25, 25, 9, 9, 9, 0, 0, 0]
