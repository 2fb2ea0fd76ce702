import os
import sys
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
from napari.components import ViewerModel
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_mmreg import InputError, RegistrationSettings, Result, io
from napari_mmreg.errors import Cancelled
from napari_mmreg.geometry import Grid, Image, LinearTransform, resample
from napari_mmreg.io import Labels
from napari_mmreg.viewer import launch
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import SEE_THROUGH, add_image, add_layer, layer_data, snapshot
from napari_mmreg.viewer.layers.see_through import SeeThrough
from napari_mmreg.viewer.state import chains, proposing
from napari_mmreg.viewer.state.arranging import arrange
from napari_mmreg.viewer.state.classes import Classes
from napari_mmreg.viewer.state.snapshot import capture, prepare
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.study_record import StudyRecord
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import is_input, workspace_of
from napari_mmreg.viewer.storage import study_export
from napari_mmreg.viewer.storage.workspace_file import read_snapshot, write_snapshot
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.load.widget import Load
from napari_mmreg.viewer.widgets.register.widget import Register
from napari_mmreg.viewer.widgets.review.export import ExportTab
from napari_mmreg.workflows.runs import cases
from napari_mmreg.workflows.runs.facts import Assessment


def test_a_scan_keeps_its_labels_mask_and_points_while_another_is_chosen(pair_2d, phantom_2d):
    pair_2d.assign("moving_mask", pair_2d.roles["moving_labels"])
    pair_2d.points = points = (PointPair(np.zeros(2), np.ones(2)),)
    before, run = pair_2d.roles, pair_2d.shown
    pair_2d.assign("moving", add_image(pair_2d.viewer, phantom_2d.aligned))
    assert (pair_2d.roles["moving_labels"], pair_2d.roles["moving_mask"], pair_2d.points) == (None, None, ())
    assert pair_2d.measurable(run)().moving_labels is not None
    pair_2d.assign("moving", before["moving"])
    assert (pair_2d.roles, pair_2d.points) == (before, points)


def test_strokes_do_not_take_the_place_of_a_scans_labels(pair_2d):
    classes, before = pair_2d.part(Classes), pair_2d.roles
    strokes, accepted = (pair_2d.viewer.add_labels(np.zeros((96, 120), np.uint8)) for _ in range(2))
    classes.attach(before["fixed"], strokes, strokes=True)
    assert classes.labels_of(before["fixed"]) is strokes and pair_2d.roles == before
    classes.attach(before["fixed"], accepted, strokes=False)
    assert classes.labels_of(before["fixed"]) is pair_2d.roles["fixed_labels"] is accepted


def test_a_chain_cannot_run_in_a_circle_and_closes_over_a_deleted_link(pair_2d, phantom_2d):
    study, (reference, link) = pair_2d.study, (pair_2d.roles[side] for side in ("fixed", "moving"))
    last = add_image(pair_2d.viewer, phantom_2d.aligned)
    study.update(last, through=link)
    pair_2d.assign("fixed", link)
    assert study.chain(last) == [last, link, reference]
    with pytest.raises(InputError, match="itself aligned through"):
        study.update(link, through=last)
    pair_2d.viewer.layers.remove(link)
    assert study.chain(last) == [last, reference]


def test_layers_carry_their_calibration_and_frame_of_reference(model, phantom_2d):
    def read(layer):
        image = snapshot(model, layer)().image
        return image.calibrated, image.frame

    layer = add_image(model, replace(phantom_2d.fixed, calibrated=False, frame="a"))
    assert read(layer) == (False, "a")
    layer.data = layer.data + 1
    assert read(layer) == (False, "a")
    layer.translate += 3
    assert read(layer) == (False, None)
    assert read(model.add_image(np.eye(9))) == (False, None)
    assert read(model.add_image(np.eye(9), scale=(2, 2))) == (True, None)


@pytest.fixture
def engine(monkeypatch):
    """Stands in for `register`: each moving image gets its own shift, and "flat" is refused."""
    shifts, calls = {"MR": (8.0, 0), "PET": (0, -16.0)}, []

    def register(fixed, moving, **options):
        if moving.name == "flat":
            raise InputError("flat is constant")
        calls.append((fixed.name, moving.name))
        shift = LinearTransform.rigid(0.3 * (moving.name == "MR"), np.array(shifts[moving.name]))
        return Result(shift, fixed.grid, RegistrationSettings(), 0.1, ("a doubt",) * (moving.name == "PET"))

    monkeypatch.setattr(cases, "register", register)
    return calls


@pytest.fixture
def registered(qapp, model, phantom_2d, engine, finish):
    """A workspace after Register all: MR to CT, and PET to CT through MR. All three have labels."""
    workspace = workspace_of(model)
    for name in ("CT", "PET", "flat", "MR"):
        layer = add_image(model, replace(phantom_2d.fixed, name=name, modality=None))
        labels = Labels(phantom_2d.fixed_labels.array, phantom_2d.fixed.affine, f"{name} organs")
        workspace.study.update(layer, labels=add_image(model, labels))
    workspace.study.update(model.layers["PET"], through=model.layers["MR"])
    widget = Register(model)
    widget.all_button.click()
    assert "flat was not registered: flat is constant" in finish(widget)
    return workspace


def aligning(workspace, name):
    return chains.alignment_of(workspace, workspace.viewer.layers[name])


def test_register_all_follows_chains_and_goes_on_after_a_refusal(registered, engine):
    first, second, chain = registered.runs
    assert engine == [("CT", "MR"), ("MR", "PET")] and registered.study.reference.name == "CT"
    assert aligning(registered, "PET") is chain and (chain.title, chain.warnings) == ("through MR", ("a doubt",))
    assert np.allclose(
        chain.transform.map_points([3, 4]), second.transform.map_points(first.transform.map_points([3, 4]))
    )
    assert [layer.name for layer, _ in chains.others_of(registered, first)] == ["PET"]


def test_cancel_ends_register_all_on_a_finished_run(registered, monkeypatch, finish):
    def cancelled(*_, **__):
        raise Cancelled

    monkeypatch.setattr(cases, "register", cancelled)
    widget = Register(registered.viewer)
    widget.all_button.click()
    assert finish(widget) == "Cancelled. The runs that were finished are kept."
    assert len(registered.runs) == 3 and registered.shown.number


def test_another_scans_run_reuses_the_overlay_and_leaves_its_pair_beneath(registered):
    display, listed = registered.part(Display), registered.viewer.layers
    registered.restore_run(registered.runs[0])
    display.view.compare = Compare.OFF
    registered.part(SeeThrough).show_pair()
    display.view.compare = Compare.FUSION
    overlay = display.compare.layer
    registered.restore_run(registered.runs[2])
    assert display.compare.layer is overlay and not any(scan.layer.visible for scan in registered.study.scans)
    display.view.compare = Compare.OFF
    assert [scan.layer.name for scan in registered.study.scans if scan.layer.visible] == ["CT", "PET"]
    assert listed["PET"].colormap.name == "magenta"


def test_a_chain_lapses_with_its_links(registered):
    first, second, _ = registered.runs
    registered.update_run(replace(first, verdict="rejected"))
    assert aligning(registered, "PET") is aligning(registered, "MR") is None
    registered.add_run(replace(first, transform=LinearTransform.identity(2)))
    assert np.allclose(aligning(registered, "PET").transform.matrix, second.transform.matrix)


def test_any_layer_is_carried_either_way(registered):
    (first, second, chain), listed = registered.runs, registered.viewer.layers
    for name, onto, expected in (
        ("MR organs", "fixed", first.transform),
        ("CT organs", "moving", first.transform.inverse()),
        ("PET organs", "fixed", chain.transform),
        ("PET organs", "moving", second.transform),
    ):
        by = chains.carrier(registered, first, listed[name], onto)
        assert np.allclose(by.transform.matrix, expected.matrix) and by.fixed.layer() is getattr(first, onto).layer()
    with pytest.raises(InputError, match="already"):
        chains.carrier(registered, first, listed["CT organs"], "fixed")


def test_a_workspace_holds_every_scans_belongings_and_chains(registered, tmp_path):
    study, listed = registered.study, registered.viewer.layers
    study.set_points(listed["MR"], listed["PET"], [PointPair(np.zeros(2), np.ones(2), "check", "apex")])
    study.update(listed["PET"], mask=listed["flat organs"], side="fixed")
    study.update(listed["flat"], left_out=True)
    strokes = add_image(registered.viewer, registered.part(Classes).blank(registered.shown.fixed.image.grid, "strokes"))
    registered.part(Classes).attach(listed["PET"], strokes, strokes=True)
    registered.update_run(replace(registered.runs[0], assessment=Assessment(reviewer="R", level=1)))
    write_snapshot(capture(registered)(), tmp_path / "all.mmws")
    viewer = ViewerModel()
    new = workspace_of(viewer)
    new.delete_run(new.add_run(registered.runs[0], show=False))  # so that the runs get other numbers
    added = prepare(read_snapshot(tmp_path / "all.mmws", pytest.fail))(new)
    assert StudyRecord.of(new, added) == StudyRecord.of(registered, [x for x in listed if is_input(x)])
    assert new.study.points(viewer.layers["PET"], viewer.layers["MR"])[0].name == "apex"
    assert new.part(Classes).labels_of(viewer.layers["PET"]).name == "strokes"
    assert aligning(new, "PET") is new.runs[2] and new.runs[0].assessment.level == 1


def test_export_all_writes_each_scan_either_way_into_a_new_folder(registered, answer, finish, tmp_path):
    tab = ExportTab(registered.viewer)
    answer(tmp_path / "out", tmp_path / "out")
    tab.all_button.click()
    assert "1_PET: PET, by run 3, which is doubtful\n2_MR: MR, by run 1\nflat is left out" in finish(tab)
    folder, transform = tmp_path / "out" / "1_PET", registered.runs[2].transform
    assert np.allclose(io.read_transform(folder).matrix, transform.matrix) and (folder / "report.html").exists()
    labels = registered.measurable(registered.runs[2])().fixed_labels
    back = io.read_labels(folder / study_export.LABELS_BACK)
    assert np.array_equal(back.array, resample(labels, labels.grid, transform.inverse(), labels=True).array)
    tab.all_button.click()
    assert "not an empty folder" in finish(tab)


def test_a_cancelled_export_leaves_its_folder_free(registered, tmp_path):
    def cancelled(folder):
        (folder / "run.json").touch()
        raise Cancelled

    first, second = study_export.plan(registered)
    exports = replace(first, write=lambda folder: (folder / "run.json").touch()), replace(second, write=cancelled)
    with pytest.raises(Cancelled):
        study_export.write_all(exports, tmp_path / "out", lambda progress: None)
    assert not list((tmp_path / "out").iterdir())


def scan(modality, spacing_mm, shape=(20, 20, 20), **others):
    return Image(np.zeros(shape), Grid.aligned(shape, spacing_mm).affine, modality=modality, **others)


def test_the_sharpest_anatomical_scan_is_proposed_and_pet_goes_through_its_ct():
    pet, ct, mr = scan("PT", 0.5, frame="a"), scan("CT", 2.0, frame="a"), scan("MR", 1.0, frame="b")
    localiser, wider = scan("MR", 0.5, (3, 20, 20)), scan("MR", 1.1, (30, 30, 30))
    assert proposing.reference_among([pet, localiser, ct, mr, scan("MR", 0.99)]) == 3
    assert proposing.reference_among([mr, wider]) == 1
    assert (
        proposing.link_among(pet, [mr, scan("MR", 1.0, frame="a"), ct]) == 2 and proposing.link_among(pet, [mr]) is None
    )


def test_a_series_is_named_on_screen_only(model, phantom_2d, tmp_path):
    source = io.Source(tmp_path, (1, 1), print, 2, modality="PT", title="Doe whole body", date="2020-03-04")
    layer = add_layer(model, layer_data(replace(phantom_2d.fixed, name="scans series 2"), source))
    model.add_labels(np.zeros((9, 9), np.uint8), name=f"{layer.name} labels")
    assert layer.name == "PET Doe whole body, 2020-03-04"
    write_snapshot(capture(workspace_of(model))(), tmp_path / "work.mmws")
    header = zipfile.ZipFile(tmp_path / "work.mmws").read("workspace.json")
    assert b"scans series 2 labels" in header and b"Doe" not in header and b"2020-03" not in header


def test_the_see_through_look_follows_a_swap(qapp, model, phantom_2d):
    fixed, moving = add_image(model, phantom_2d.fixed), add_image(model, phantom_2d.moving, **SEE_THROUGH)
    Load(model).swap_button.click()
    assert (fixed.colormap.name, moving.colormap.name, moving.blending) == ("magenta", "gray", "additive")


def test_a_save_dialog_keeps_its_folder_and_refuses_another_format(monkeypatch, tmp_path):
    proposed, typed = [], [tmp_path / "p1.5", tmp_path / "mr.dcm"]

    def ask(parent, title, start, *_, **__):
        proposed.append(start)
        return str(typed.pop(0)), ""

    monkeypatch.setattr(QFileDialog, "getSaveFileName", ask)
    assert dialogs.ask_save(None, "", "a.nii", {"NIfTI": (".nii",)}) == tmp_path / "p1.5.nii"
    with pytest.raises(InputError, match=r"cannot be saved as \.dcm"):
        dialogs.ask_save(None, "", "a.nii", {"NIfTI": (".nii",)})
    assert proposed[1] == str(tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["new", "old"])
def test_the_folder_dialog_takes_a_typed_name(qtbot, tmp_path, name):
    (tmp_path / "old").mkdir()
    dialog = dialogs.FolderDialog(None, "", tmp_path / "run")
    field = dialog.findChild(QLineEdit, "fileNameEdit")
    QTimer.singleShot(0, lambda: (field.setText(name), qtbot.keyClick(field, Qt.Key.Key_Return), dialog.close()))
    assert dialog.ask() == str(tmp_path / name)


def test_the_flicker_key_works_from_the_run_list(pair_3d, dock, qtbot):
    review = dock("Review")
    qtbot.keyClick(review.runs, "w")
    assert review.view.display.view.before


@pytest.mark.parametrize("folder", ["scans", os.fsdecode(b"M\xfcller")][: 1 + (sys.platform == "linux")])
def test_a_workspace_knows_its_images_by_content(model, tmp_path, folder):
    path = tmp_path / folder / "series.nii"
    path.parent.mkdir()

    def write(*volumes):
        nibabel.save(nibabel.Nifti1Image(np.stack(volumes, -1), np.eye(4)), path)

    first, second = np.random.default_rng(0).random((2, 6, 7, 8), np.float32)
    write(first, second)
    source = io.list_images(path)[1]
    add_layer(model, layer_data(source.read(), source))
    write_snapshot(capture(workspace_of(model))(), tmp_path / "work.mmws")
    write(first, first, second)
    (shown,) = read_snapshot(tmp_path / "work.mmws", pytest.fail).layers
    assert shown.scan.source.volume == 3 and np.array_equal(shown.scan.image.array, second.T)
    second[1, 1, 1] += 1
    write(first, second)
    with pytest.raises(InputError, match="Moved or changed"):
        read_snapshot(tmp_path / "work.mmws", pytest.fail)


def test_load_says_what_it_took_for_labels_and_whose_they_are(qapp, model, finish, phantom_2d, tmp_path):
    labels = phantom_2d.fixed_labels
    images = {"a": phantom_2d.fixed, "b": phantom_2d.aligned, "b_seg": labels.with_array(labels.array * np.float32(47))}
    for name, image in images.items():
        io.write_image(image, tmp_path / f"{name}.nii")
    load = Load(model)
    load.open(sorted(tmp_path.glob("*.nii")))
    assert finish(load) == "a.nii is the reference.\nb_seg.nii opened as labels of b.nii."
    assert load.workspace.roles["moving_labels"].name == "b_seg.nii"


def test_a_mask_without_a_pixel_size_is_laid_on_its_scan(qapp, model, finish, phantom_2d, tmp_path):
    io.write_image(phantom_2d.fixed, tmp_path / "ct.nii")
    PIL.Image.fromarray((phantom_2d.fixed_labels.array > 0) * np.uint8(255)).save(tmp_path / "mask.png")
    load = Load(model)
    for name in ("ct.nii", "mask.png"):
        load.open([tmp_path / name])
        said = finish(load)
    assert "laid on ct.nii" in said
    assert np.allclose(load.workspace.snapshot("fixed_labels")().image.affine, phantom_2d.fixed.affine, atol=1e-4)


def test_scans_that_come_one_by_one_get_their_parts(model):
    workspace = workspace_of(model)
    for image in (scan("PT", 4.0, frame="a"), scan("MR", 1.0, frame="b"), scan("CT", 2.0, frame="a")):
        arrange(workspace, [add_image(model, replace(image, name=image.modality))])
    assert [layer.name for layer in workspace.study.chain(model.layers["PT"])] == ["PT", "CT", "MR"]


def test_an_image_without_a_pixel_size_has_no_scale_bar(model, phantom_2d):
    launch.show_scale_bar(model)
    add_image(model, replace(phantom_2d.fixed, calibrated=False))
    assert not model.canvas.overlays["scale_bar"].visible
    workspace_of(model).assign("fixed", add_image(model, phantom_2d.moving))
    assert model.canvas.overlays["scale_bar"].visible
