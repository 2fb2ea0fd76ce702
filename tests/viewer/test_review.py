from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from napari_mmreg import io, overlays
from napari_mmreg.geometry import LinearTransform, resample, sample
from napari_mmreg.viewer.launch import open_widget
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import GUIDED
from napari_mmreg.viewer.layers.lazy import VOXELS_IN_3D
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import from_lps, to_lps
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.view import Compare, Lines, Map
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.widgets.register.widget import Register
from napari_mmreg.viewer.widgets.review import sweep as review_sweep
from napari_mmreg.viewer.widgets.review.widget import Review
from napari_mmreg.workflows.cohorts import sweep
from napari_mmreg.workflows.runs.record import is_run, read_record


@pytest.fixture
def review(outliving, pair_2d):
    """Whatever a test does with it, deleting the runs and layers must free the scans."""
    yield Review(pair_2d.viewer)
    assert not outliving(pair_2d)


def letters(viewer):
    return "".join(viewer.canvas.overlays[f"mmreg_{at}"].text for at in ("top_center", "middle_left"))


def test_every_overlay_shows_in_every_plane_and_in_3d_without_moving_the_sliders(pair_3d, viewer, dock):
    tab, point = dock("Review").view, viewer.dims.point
    display = tab.display
    for plane, marks in zip(overlays.PLANES, ("AR", "SR", "SA"), strict=True):
        pair_3d.part(Orientation).show(plane)
        assert letters(viewer) == marks
        for field, kinds in (("compare", Compare), ("lines", Lines), ("map", [Map.MAGNITUDE, Map.JACOBIAN])):
            for kind in [kind for kind in kinds if kind.name not in ("OFF", "SIDE_BY_SIDE")]:
                setattr(display.view, field, kind)
                layer = viewer.layers[kind.value]
                middle = (slice(None),) * overlays.PLANES[plane] + (layer.data.shape[overlays.PLANES[plane]] // 2,)
                assert np.nanstd(layer.data[middle]) > 0
        assert np.allclose(viewer.dims.point, point, atol=1)
    assert "shrinks" in tab.colour_bar.words[2].text()
    display.view.compare, viewer.dims.ndisplay = Compare.FUSION, 3
    assert all(np.prod(o.layer.data.shape[:3]) <= VOXELS_IN_3D for o in (*display.volumes.overlays, display.map))


def test_the_picture_follows_the_window_the_pointer_and_the_key(review, pair_2d):
    viewer, seen = pair_2d.viewer, []
    review.view.views.buttons[Compare.SWIPE].click()
    for change in (
        lambda: None,
        lambda: setattr(pair_2d.roles["fixed"], "contrast_limits", (-1000, 1000)),
        lambda: viewer.mouse_move_callbacks[-1](viewer, SimpleNamespace(position=(0, -50), modifiers=())),
        lambda: next(iter(viewer.keymap.values()))(viewer),
    ):
        change()
        seen.append(np.asarray(viewer.layers["Swipe"].data).tobytes())
    assert len(set(seen)) == 4 and review.view.before.isChecked()


def test_side_by_side_gives_the_layers_back_as_they_were(review, pair_2d):
    viewer = pair_2d.viewer
    before = [layer.visible for layer in viewer.layers]
    review.view.views.buttons[Compare.SIDE_BY_SIDE].click()
    assert [layer.name for layer in viewer.layers if layer.visible] == ["phantom CT", "Side by side"]
    assert viewer.canvas.grid.actual_shape(viewer.layers) == (1, 2)
    review.view.views.buttons[Compare.FUSION].click()
    assert [layer.visible for layer in viewer.layers] == before and not viewer.canvas.grid.enabled


def test_choosing_a_run_brings_a_deleted_overlay_back(review, pair_2d):
    pair_2d.viewer.layers.remove(Compare.FUSION.value)
    pair_2d.add_run(pair_2d.unregistered()())
    assert Compare.FUSION.value in pair_2d.viewer.layers


def test_neither_a_note_nor_another_run_of_the_same_images_repeats_work(review, pair_2d, qtbot):
    drawn, voxels = [], pair_2d.pair.moving.array
    review.view.display.drawn.connect(lambda: drawn.append(1))
    qtbot.keyClicks(review.export.assessment.note, "fine")
    assert pair_2d.shown.note == "fine" and not drawn
    pair_2d.add_run(pair_2d.unregistered()())
    assert drawn and pair_2d.pair.moving.array is voxels


def test_a_large_picture_is_computed_at_the_zoom_level(model, qapp, finish):
    for _ in range(2):
        model.add_image(np.eye(1500, dtype=np.uint8))
    review = Review(model)
    tab = review.view
    tab.views.buttons[Compare.CHECKERBOARD].click()
    finish(tab)
    levels = model.layers["Checkerboard"].data
    assert levels[0].shape == (1500, 1500, 3) and levels[-1].shape[0] <= 128


def test_figures_are_measured_when_their_dock_comes_back_to_the_front(pair_3d, viewer, dock, qtbot):
    review, _ = dock("Review"), dock("Register")
    viewer.show()
    review.tabs.setCurrentWidget(review.figures)
    pair_3d.add_run(pair_3d.unregistered()())
    assert not review.figures.runner.busy
    open_widget(viewer, "Review")
    qtbot.waitUntil(lambda: review.figures.table.columnCount() == 4, timeout=120_000)


def test_the_button_goes_to_the_least_certain_place(review, pair_2d, finish):
    review.view.least_certain_button.click()
    assert finish(review.view).startswith("Doubtful place 1")
    doubt = pair_2d.part(Display).uncertainty
    centre = to_lps(pair_2d.viewer, pair_2d.viewer.scene.camera.center, 2)
    in_body = resample(pair_2d.pair.fixed, doubt.grid).array > -200
    assert sample(pair_2d.pair.fixed, centre) > -700
    assert sample(doubt, centre, labels=True) >= np.nanpercentile(doubt.array[in_body], 95)
    assert np.nanmax(pair_2d.viewer.layers["Error bound"].data) > 0


def test_figures_compare_runs_which_can_be_restored_and_deleted(review, pair_2d, phantom_2d, finish, answer):
    pair_2d.points = tuple(
        PointPair(x, phantom_2d.transform.map_points(x), "check") for x in phantom_2d.organ_points()[:3]
    )
    pair_2d.add_run(replace(pair_2d.shown, transform=LinearTransform.identity(2)))
    review.figures.measure_button.click()
    finish(review.figures)
    rows = map(review.figures.table.topLevelItem, range(review.figures.table.topLevelItemCount()))
    figures = {row.text(0): [float(row.text(column)) for column in (1, 2, 3)] for row in rows}
    before, second, first = figures["Dice, liver"]
    assert before == second < 0.9 < first and figures["Points, mm"][2] == 0 < figures["Points, mm"][0]
    review.runs.setCurrentItem(review.runs.topLevelItem(0))
    assert pair_2d.shown.transform is phantom_2d.transform
    answer(agree=True)
    review.delete_button.click()
    assert [run.number for run in pair_2d.runs] == [pair_2d.shown.number] == [2]


def cells(table):
    rows, columns = map(table.topLevelItem, range(table.topLevelItemCount())), range(1, table.columnCount())
    return {
        row.text(0): {table.headerItem().text(at).split()[0]: row.text(at).replace(",", "") for at in columns}
        for row in rows
    }


def test_a_structure_that_grew_is_shown_and_training_labels_are_not_taken_as_the_check(review, pair_2d, finish):
    tab, run = review.figures, pair_2d.shown
    grown = LinearTransform.affine(np.eye(2) / 1.2).then(run.transform)
    pair_2d.add_run(replace(run, transform=grown))
    tab.measure_button.click()
    finish(tab)
    liver = cells(tab.structures.rows)["liver"]
    assert float(liver["After"]) / float(liver["Before"]) == pytest.approx(1 + float(liver["±"]) / 100, abs=0.01)
    assert float(liver["±"]) > 25 and float(liver["Dice"]) < 0.8 and float(liver["Bound"]) > 0
    assert tab.structures.rows.topLevelItem(0).foreground(3).color().name() == "#e6a117" and tab.anyway.isHidden()
    pair_2d.roles["moving_labels"].metadata[GUIDED] = "trained on"
    tab.measure_button.click()
    finish(tab)
    assert "Dice" not in cells(tab.structures.rows)["liver"] and cells(tab.table)["Dice, mean"]["Run"] == "–*"
    assert "a model was trained on them" in tab.caveats.text()
    tab.anyway.click()
    assert cells(tab.structures.rows)["liver"]["Dice*"] == liver["Dice"]
    tab.structures.rows.setCurrentItem(item := tab.structures.rows.topLevelItem(0))
    tab.structures.rows.itemClicked.emit(item, 0)
    finish(tab)
    labels = pair_2d.roles["fixed_labels"]
    assert labels.data[tuple(np.rint(labels.world_to_data(pair_2d.viewer.scene.camera.center[-2:])).astype(int))] == 1


def test_contours_follow_the_run_and_the_brush_while_the_unwarped_labels_are_hidden(review, pair_2d):
    viewer, view, labels = pair_2d.viewer, review.view.display.view, pair_2d.roles["moving_labels"]

    def share_that_agrees():
        picture = np.asarray(viewer.layers["Contours"].data)
        return (picture == 255).all(-1).sum() / (picture[..., 3] == 255).sum()

    def caption():
        return viewer.canvas.overlays["mmreg_top_left"].text

    labels.visible = True
    assert "is NOT registered" in caption()
    review.view.views.buttons[Compare.FUSION].click()
    assert not labels.visible and "NOT" not in caption()
    after, view.before = share_that_agrees(), True
    assert after > 2 * share_that_agrees()
    unpainted = np.asarray(viewer.layers["Contours"].data)
    labels.visible = True
    labels.paint((5, 5), 1)
    assert not np.array_equal(viewer.layers["Contours"].data, unpainted)
    view.compare = Compare.OFF
    assert [layer.name for layer in viewer.layers if layer.visible] == ["phantom CT", "phantom MR", labels.name]


def test_a_layer_that_is_added_leaves_the_overlay_in_view_and_one_that_covers_it_takes_its_caption(
    review, pair_2d, finish
):
    review.export.add_button.click()
    finish(review.export)
    added, caption = pair_2d.viewer.layers[-1], pair_2d.viewer.canvas.overlays["mmreg_top_left"]
    assert added.name.endswith("registered") and not added.visible and caption.visible
    added.visible = True
    assert not caption.visible


def test_a_pair_of_clicks_corrects_the_run_and_can_be_dragged_deleted_and_undone(review, pair_2d, finish, qtbot):
    tab, viewer, original = review.points, pair_2d.viewer, pair_2d.shown.transform
    here, there = np.array([-40.0, 0]), np.array([-32.0, 4])

    def settled(edit):
        with qtbot.waitSignal(tab.runner.busy_changed, timeout=120_000):
            edit()
        finish(tab)
        return pair_2d.shown.transform

    def index(point):
        return viewer.layers["Matching points"].world_to_data(from_lps(viewer, point))

    tab.add_button.click()
    marks = viewer.layers["Matching points"]
    assert marks.mode == "add" and tab.display.view.compare == Compare.FIXED
    marks.add(index(here))
    qtbot.waitUntil(lambda: tab.display.view.compare == Compare.MOVING)
    corrected = settled(lambda: marks.add(index(there)))
    assert np.linalg.norm(corrected.map_points(here) - original.map_points(there)) < 1.5
    assert np.allclose(corrected.map_points([130.0, 0]), original.map_points([130.0, 0]), atol=1e-3)
    assert np.nanmin(overlays.jacobian(pair_2d.pair, pair_2d.pair.fixed.grid)) > 0
    assert tab.display.view.compare == Compare.FUSION
    dragged = settled(lambda: setattr(marks, "data", [index(here - 3), marks.data[1]]))
    assert np.linalg.norm(dragged.map_points(here - 3) - original.map_points(there)) < 1.5
    assert [(run.number, run.transform, len(run.edits)) for run in pair_2d.runs] == [(1, original, 0), (2, dragged, 1)]
    assert pair_2d.shown.edits[0].how == "corrected with 1 pair of points" and pair_2d.shown.edits[0].most_mm > 5
    assert "no independent check" in tab.summary.text() and float(tab.table.topLevelItem(0).text(3)) < 1.5
    assert settled(lambda: marks.remove([1])) is original and pair_2d.points == ()
    for transform in (dragged, corrected, original):
        tab.undo_button.click()
        assert pair_2d.shown.transform is transform
    assert len(pair_2d.runs) == 1
    assert "Matching points" not in viewer.layers


def test_points_are_paired_by_name_and_one_that_contradicts_the_rest_is_named(
    review, pair_2d, phantom_2d, finish, answer, tmp_path
):
    tab, fixed = review.points, np.array([[-60.0, -40], [60, -40], [0, 0], [-60, 40], [60, 40], [20, 30]])
    moving, names = phantom_2d.transform.map_points(fixed), tuple("abcdef")
    moving[2, 0] += 70
    io.write_points(io.Points(fixed, names), tmp_path / "fixed.csv")
    io.write_points(io.Points(moving[::-1], names[::-1]), tmp_path / "moving.csv")
    answer(tmp_path / "fixed.csv", tmp_path / "moving.csv")
    tab.use.setCurrentText("Only measure")
    tab.load_button.click()
    finish(tab)
    rows = [(row.text(0), row.text(3)) for row in map(tab.table.topLevelItem, range(3))]
    assert rows == [("a", "0.0"), ("b", "0.0"), ("⚠ c", "70.0")] and "Pair c contradicts" in tab.summary.text()


def test_points_go_to_files_and_come_back(review, pair_2d, finish, answer, tmp_path):
    tab, pair = review.points, PointPair(np.array([1.0, 2]), np.array([3.0, 4]), "check")
    pair_2d.points = (pair,)
    answer(tmp_path / "p.mrk.json", tmp_path / "p.mrk.json", tmp_path / "p_moving.mrk.json")
    tab.save_button.click()
    finish(tab)
    tab.use.setCurrentText("Only measure")
    tab.load_button.click()
    finish(tab)
    assert np.allclose(pair_2d.points_for("check"), [[pair.fixed] * 2, [pair.moving] * 2])


def test_exports_agree_with_simpleitk_when_the_images_were_moved_by_hand(
    review, pair_2d, phantom_2d, finish, answer, tmp_path
):
    tab = review.export
    pair_2d.roles["fixed"].translate += 7
    pair_2d.roles["moving"].rotate = 20
    io.write_transform(phantom_2d.transform, tmp_path / "theirs.h5")
    io.write_points(io.Points(phantom_2d.transform.map_points([[10.0, 20]])), tmp_path / "in.csv")
    answer(*(tmp_path / name for name in ("theirs.h5", "f.h5", "i.nii.gz", "warped.nrrd", "in.csv", "out.fcsv")))
    for button in (tab.load_button, tab.forward_button, tab.inverse_button, tab.save_button, tab.points_button):
        button.click()
        finish(tab)
    fixed, moving = (
        image.grid.to_sitk(image.array.astype(np.float32)) for image in (phantom_2d.fixed, phantom_2d.moving)
    )
    theirs, ours = (
        sitk.Resample(moving, fixed, sitk.ReadTransform(str(tmp_path / "f.h5"))),
        io.read_image(tmp_path / "warped.nrrd"),
    )
    assert np.allclose(ours.affine, phantom_2d.fixed.affine)
    assert np.allclose(sitk.GetArrayFromImage(theirs)[8:-8, 8:-8], ours.array[8:-8, 8:-8], atol=0.1)
    back = io.read_transform(tmp_path / "i.nii.gz").map_points(phantom_2d.transform.map_points([10.0, 20]))
    assert np.allclose([back, io.read_points(tmp_path / "out.fcsv").positions[0, :2]], (10, 20), atol=0.1)


def test_the_result_applies_to_labels_and_no_file_is_replaced_unasked(
    review, pair_2d, phantom_2d, finish, answer, tmp_path
):
    tab = review.export
    tab.layer.layer = pair_2d.roles["moving_labels"]
    tab.add_button.click()
    finish(tab)
    assert (pair_2d.viewer.layers[-1].data == phantom_2d.fixed_labels.array).mean() > 0.98
    (tmp_path / "warped.nii.gz").write_text("mine")
    answer(tmp_path / "warped.nii.gz", tmp_path, agree=False)
    for button in (tab.save_button, tab.run_button):
        button.click()
        finish(tab)
    assert (tmp_path / "warped.nii.gz").read_text() == "mine" and not is_run(tmp_path)


def test_the_verdict_reaches_the_report_and_the_runs_folder(review, finish, answer, qtbot, tmp_path):
    tab = review.export
    answer(tmp_path / "run", tmp_path / "report.html")
    tab.run_button.click()
    finish(tab)
    tab.assessment.verdicts["rejected"].click()
    qtbot.keyClicks(tab.assessment.note, "<b>liver")
    tab.report_button.click()
    finish(tab)
    tab.workspace.part(Reviews).wait()
    record, page = read_record(tmp_path / "run"), (tmp_path / "report.html").read_text()
    assert (record.verdict, record.note) == ("rejected", "<b>liver") and "&lt;b&gt;liver" in page


def test_a_transform_of_another_dimension_is_refused(review, pair_2d, finish, answer, tmp_path):
    io.write_transform(LinearTransform.identity(3), tmp_path / "volume.tfm")
    answer(tmp_path / "volume.tfm")
    review.export.load_button.click()
    assert "volume.tfm is 3D" in finish(review.export) and len(pair_2d.runs) == 1


def test_a_click_on_the_curve_picks_a_smoothness(review, pair_2d, finish, monkeypatch):
    from matplotlib.backend_bases import MouseEvent

    monkeypatch.setattr(
        review_sweep, "sweep_pair", lambda *given, **options: sweep.sweep_pair(*given, (0.5, 8), **options)
    )
    register, tab = Register(pair_2d.viewer), review.sweep
    review.hand.nudges.shift(np.ones(2))
    review.export.assessment.level.activated.emit(1)
    tab.sweep_button.click()
    finish(tab)
    tab.canvas.draw()
    (axes,) = tab.canvas.figure.axes
    click = MouseEvent("button_press_event", tab.canvas, *axes.transData.transform(axes.lines[0].get_xydata()[1]), 1)
    tab.canvas.callbacks.process(click.name, click)
    assert pair_2d.shown.settings.smoothness == register.form.settings().smoothness == 8
    assert "Dice" in axes.get_ylabel()
    assert (pair_2d.shown.assessment.level, pair_2d.shown.edits) == (None, ())  # they were of another transform
