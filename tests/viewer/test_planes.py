from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtTest import QTest

from napari_mmreg import RegistrationSettings, io, overlays
from napari_mmreg.geometry import Grid, Image, LinearTransform
from napari_mmreg.viewer.layers import slices
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import from_lps, to_lps
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.widgets.planes.dock import ThreePlanes, three_planes_picture

LEFT = Qt.MouseButton.LeftButton
GRID = Grid.aligned((20, 30, 40), np.array([2.0, 1.5, 1]), np.array([-20.0, -22, -19]))
SPOT = GRID.to_world([14, 8, 30])


def spot(affine=GRID.affine):
    """A bright ball around `SPOT`."""
    grid = Grid(GRID.shape, affine)
    return Image((np.linalg.norm(grid.points() - SPOT, axis=-1) < 4).astype(np.float32), affine, "spot")


@pytest.fixture
def planes(viewer, qtbot):
    planes = workspace_of(viewer).part(ThreePlanes)
    viewer.window.resize(1000, 700)
    viewer.show()
    add_image(viewer, spot())
    qtbot.waitUntil(lambda: planes.panes.isVisible() and planes.panes.panes[1].width() < 600)
    workspace_of(viewer).part(Orientation).show("axial")
    return planes


def pixel_of(pane, point):
    return pane.cells()[0][0].to_screen(point).toPoint()


def test_a_click_in_any_plane_moves_the_others_and_a_change_of_plane_keeps_the_place(viewer, planes):
    workspace, (axial, coronal, sagittal) = workspace_of(viewer), planes.panes.panes
    crosshair, orientation = workspace.part(Crosshair), workspace.part(Orientation)
    near = pixel_of(sagittal, SPOT + 1.5)
    assert axial.isHidden() and sagittal.grab().toImage().pixelColor(near).red() == 0
    QTest.mouseClick(planes.glass.parent(), LEFT, pos=planes.glass.viewports()[0].to_screen(SPOT).toPoint())
    assert np.allclose(crosshair.point[:2], SPOT[:2], atol=0.5)
    QTest.mouseClick(coronal, LEFT, pos=pixel_of(coronal, SPOT))
    assert np.allclose(crosshair.point, SPOT, atol=0.5)
    assert sagittal.grab().toImage().pixelColor(near).red() > 200
    # Superior is up, the patient's left is to the right, and anterior is to the left.
    assert pixel_of(coronal, SPOT).x() > coronal.width() / 2 and pixel_of(coronal, SPOT).y() < coronal.height() / 2
    assert near.x() < sagittal.width() / 2 and orientation.position_text(SPOT) == "L 10.0, A 10.0, S 9.0 mm"
    orientation.magnify(3)
    QTest.mouseDClick(sagittal, LEFT, pos=near)
    assert sagittal.isHidden() and not axial.isHidden()
    assert np.allclose(crosshair.point, SPOT, atol=0.5) and orientation.magnification() == pytest.approx(3)
    at, buttons, control = QPointF(9, 9), Qt.MouseButton.NoButton, Qt.KeyboardModifier.ControlModifier
    axial.wheelEvent(QWheelEvent(at, at, QPoint(), QPoint(0, 240), buttons, control, Qt.ScrollPhase(0), False))
    assert crosshair.point[2] == pytest.approx(SPOT[2] - 4, abs=0.5)


def test_a_stroke_in_a_further_plane_is_one_step_of_undo_and_the_dock_can_be_closed(viewer, planes):
    labels = add_image(viewer, io.Labels(np.zeros(GRID.shape, np.uint8), GRID.affine))
    labels.mode, labels.brush_size, labels.selected_label = "paint", 1, 3
    crosshair, coronal = workspace_of(viewer).part(Crosshair), planes.panes.panes[1]
    crosshair.point = SPOT
    QTest.mousePress(coronal, LEFT, pos=pixel_of(coronal, SPOT))
    QTest.mouseMove(coronal, pixel_of(coronal, SPOT - (10, 0, 0)))
    QTest.mouseRelease(coronal, LEFT)
    assert np.argwhere(labels.data == 3).tolist() == [[14, 8, x] for x in range(20, 31)]
    labels.undo()
    assert not labels.data.any()
    viewer.window.remove_dock_widget(planes.panes)
    assert not crosshair.three_planes
    crosshair.three_planes = True
    assert planes.panes.isVisible()


@pytest.mark.parametrize("mode", ["paint", "erase", "fill"])
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("preserve", [False, True])
def test_painting_a_further_plane_does_what_napari_does_on_its_own(model, mode, dimensions, preserve):
    start = (np.random.default_rng(0).random(GRID.shape) < 0.3) * np.uint8(3)
    start[14, 8, 30], start[15] = 3 * (mode == "erase"), 5
    ours, theirs = (add_image(model, io.Labels(start, GRID.affine)) for _ in range(2))
    for layer in (ours, theirs):
        layer.mode, layer.brush_size, layer.selected_label = mode, 9, 3
        layer.n_edit_dimensions, layer.preserve_labels = dimensions, preserve
    with slices.stroke(model, ours, 1) as drag:
        drag(SPOT)
    model.dims.order = (1, 0, 2)
    (theirs.fill if mode == "fill" else theirs.paint)((14, 8, 30), 3 * (mode != "erase"))
    assert np.array_equal(ours.data, theirs.data) and (ours.data != start).any()


@pytest.mark.parametrize("kind", ["aligned", "oblique", "turned by hand", "4D"])
def test_any_layer_is_drawn_where_napari_has_it(model, kind):
    turn, centre = LinearTransform.rigid(np.array([0.2, -0.1, 0.3])), SPOT
    if kind == "4D":
        layer = model.add_image(np.stack([0 * spot().array, spot().array]), scale=(1, *GRID.spacing_mm))
        model.dims.set_point(0, 1)
        centre = SPOT - GRID.affine[:3, 3]
    else:
        layer = add_image(model, spot(turn.matrix @ GRID.affine if kind == "oblique" else GRID.affine))
    if kind == "turned by hand":
        index = layer.world_to_data(from_lps(model, SPOT))
        layer.rotate = 15
        centre = to_lps(model, layer.data_to_world(index), 3)
    for plane in overlays.PLANES:
        colours, block = slices.picture(
            model, layer, overlays.plane_through(Grid.aligned((99,) * 3, 1, -40), plane, centre)
        )
        assert np.allclose(block.points()[colours[..., 0] > 127].mean(0), centre, atol=1)


def test_a_layer_on_disk_is_not_read_across_its_slices(model):
    assert not slices.is_in_memory(model.add_image(da.zeros((9, 9, 9), chunks=(1, 9, 9))))


@pytest.mark.parametrize("plane", overlays.PLANES)
def test_3d_mode_is_not_mirrored_and_its_letters_agree_with_the_slice(model, plane):
    add_image(model, spot())
    orientation = workspace_of(model).part(Orientation)
    orientation.show(plane)
    top, left = (model.canvas.overlays[f"mmreg_{at}"].text for at in ("top_center", "middle_left"))
    model.dims.ndisplay = 3
    ways = orientation.compass()
    assert np.allclose([ways[top], ways[left]], [(0, -1), (-1, 0)], atol=1e-6)
    # Seen from the feet, from the front, and from the patient's left.
    assert np.allclose(model.scene.camera.view_direction, (-1 if plane == "sagittal" else 1, 0, 0), atol=1e-6)


def test_the_picture_for_a_report_has_all_three_planes(viewer, planes):
    workspace_of(viewer).part(Crosshair).point = SPOT
    picture = three_planes_picture(workspace_of(viewer))
    assert picture.shape[0] > planes.glass.height() + 100
    assert (
        (picture[: planes.glass.height()].min(-1) > 250).sum()
        > 500
        < (picture[-planes.panes.height() :].min(-1) > 250).sum()
    )


def test_three_scans_are_fused_in_a_further_plane_which_follows_a_run_under_way(viewer, planes):
    workspace, coronal = workspace_of(viewer), planes.panes.panes[1]
    display, far = workspace.part(Display), LinearTransform.affine(np.eye(3), np.array([25.0, 0, 0]))
    mr, pet = (add_image(viewer, replace(spot(), modality=modality)) for modality in ("MR", "PT"))
    pet.contrast_limits = 0, 2
    for scan in (pet, mr):
        workspace.assign("moving", scan)
        run = workspace.add_run(workspace.unregistered()())
    workspace.part(Crosshair).point = SPOT

    def colour_at(point):
        return np.array(coronal.grab().toImage().pixelColor(pixel_of(coronal, point + 1.5)).getRgb()[:3])

    assert overlays.fusion_colours(display.pair) == [(0, "green"), (1, "magenta"), (2, "hot")]
    with_pet, display.view.others = colour_at(SPOT), False
    assert np.ptp(colour_at(SPOT)) < 5 and (with_pet != colour_at(SPOT)).any()
    workspace.show(replace(run, number=0, settings=RegistrationSettings(), transform=far))
    red, green, _ = colour_at(SPOT - (25, 0, 0))
    assert red > 2 * green
