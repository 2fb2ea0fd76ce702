import zipfile

import numpy as np
import pydicom
import pytest
from clinic_files import OBLIQUE, anatomy, assert_same_masks, masks_of, write_series, write_structure_set
from napari.components import ViewerModel

import napari_mmreg as mmreg
from napari_mmreg import LinearTransform, RegistrationSettings, Result
from napari_mmreg.viewer import contributions
from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.state.classes import BACKGROUND_ID
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.storage import workspace_file
from napari_mmreg.viewer.storage.study_export import recorded
from napari_mmreg.viewer.widgets.load.widget import Load
from napari_mmreg.viewer.widgets.review.export import ExportTab
from napari_mmreg.viewer.widgets.segment.widget import Segment

SHIFT = LinearTransform.rigid(np.zeros(3), np.array([1.5, 0, 0]))


@pytest.fixture
def patient(tmp_path):
    """Two series in one frame of reference and one place, so that only their UIDs tell whose contours are whose."""
    folder = tmp_path / "patient"
    ct = write_series(folder / "ct", cosines=OBLIQUE)
    frame = ct.files[0].FrameOfReferenceUID
    mr = write_series(folder / "mr", "MR", cosines=OBLIQUE, FrameOfReferenceUID=frame, PatientID="ID-2", SeriesNumber=2)
    write_structure_set(folder / "RS.mr.dcm", mr, anatomy()[0])
    write_structure_set(folder / "RS.lost.dcm", write_series(tmp_path / "elsewhere"), anatomy()[0])
    (folder / "notes.txt").write_text("notes")
    return folder, ct, mr


@pytest.fixture
def load(qtbot, model, finish, patient):
    qtbot.addWidget(widget := Load(model))
    widget.open([patient[0]])
    finish(widget)
    widget.series.selectAll()
    widget.choose_button.click()
    finish(widget)
    yield widget
    model.layers.clear()  # so that no autosave is left pending


def scans_of(workspace):
    return {origin_of(scan.layer).image.modality: scan for scan in workspace.study.scans}


def with_run(workspace):
    scans = scans_of(workspace)
    workspace.choose(scans["CT"].layer, scans["MR"].layer)
    run = workspace.unregistered()()
    workspace.add_run(run.with_result(Result(SHIFT, run.fixed.image.grid, RegistrationSettings(), 1.0)))
    return workspace.shown


def test_load_gives_contours_to_their_series_and_lists_the_rest(tmp_path, load, patient, finish):
    scans = scans_of(load.workspace)
    assert scans["CT"].labels is None and len(scans["MR"].label_layers) == 3 and scans["MR"].labels.contour
    assert_same_masks(masks_of(recorded(load.workspace, with_run(load.workspace))().case.moving_labels), anatomy()[1])
    assert load.unopened.toPlainText().splitlines()[1:] == [
        "RS.lost.dcm: the series that this RT structure set was drawn on is missing",
        "notes.txt: not DICOM",
    ]
    load.open([write_structure_set(tmp_path / "late.dcm", patient[1], {"Body": anatomy()[0]["Body"]})])
    assert "CT contours opened as labels of" in finish(load) and load.unopened.isHidden()
    assert scans["CT"].labels.name == "CT contours"
    load.open([patient[0] / "RS.lost.dcm"])
    assert "the series that it was drawn on is missing" in finish(load)


def test_a_workspace_keeps_the_contours_and_not_the_patient(tmp_path, load):
    workspace_file.write_snapshot(snapshot.capture(load.workspace)(), tmp_path / "a.mmws")
    with zipfile.ZipFile(tmp_path / "a.mmws") as archive:
        assert not any(word in archive.read(name) for name in archive.namelist() for word in (b"ID-", b"1.2.826."))
    reopened = workspace_of(viewer := ViewerModel())
    snapshot.prepare(workspace_file.read_snapshot(tmp_path / "a.mmws", print))(workspace_of(viewer))
    assert_same_masks(masks_of(recorded(reopened, with_run(reopened))().case.moving_labels), anatomy()[1])
    assert all(layer.contour for layer in scans_of(reopened)["MR"].label_layers)


def test_naparis_own_open_brings_a_series_with_its_contours(patient):
    write_structure_set(patient[1].folder / "RS.dcm", patient[1], anatomy()[0])
    assert [kind for _, _, kind in contributions.read(str(patient[1].folder))] == ["image", *["labels"] * 3]


def test_review_exports_dicom_once_two_patient_ids_are_confirmed(tmp_path, load, patient, qtbot, finish, answer):
    with_run(load.workspace)
    tab, out = ExportTab(load.viewer), tmp_path / "out"
    qtbot.addWidget(tab)
    answer(out, agree=False)
    tab.dicom_button.click()
    assert "patient ids differ" in finish(tab) and not out.exists()
    answer(out, agree=True)
    tab.dicom_button.click()
    assert "carry the patient's name" in finish(tab)
    drawn = mmreg.read_labels(patient[0] / "RS.mr.dcm", like=patient[2].read())
    expected = mmreg.resample(drawn, drawn.grid, SHIFT, labels=True)
    assert_same_masks(masks_of(mmreg.read_labels(out / "RS.dcm", like=patient[1].read())), masks_of(expected))
    assert pydicom.dcmread(out / "RS.dcm").RTROIObservationsSequence[0].RTROIInterpretedType == "EXTERNAL"


@pytest.mark.parametrize("way", ["adopted", "loaded"])
def test_segment_saves_corrected_contours_with_those_beneath(tmp_path, load, patient, qtbot, finish, answer, way):
    qtbot.addWidget(widget := Segment(load.viewer))
    scan, masks = scans_of(load.workspace)["MR"], anatomy()[1]
    widget.image.layer = scan.layer
    widget.classes.rename(widget.classes.add(2), "Painted nowhere")  # so that the lesion must get another id
    if way == "adopted":
        widget.labels.layer = scan.labels
        widget.labels.activated.emit(widget.labels.currentIndex())
    else:
        answer(patient[0] / "RS.mr.dcm")
        widget.load_button.click()
    finish(widget)
    layer = widget.labels_layer()
    layer.data = np.zeros_like(layer.data)
    answer(tmp_path / "out")
    widget.dicom_button.click()
    assert "Saved 2 DICOM files" in finish(widget)
    for name in ("RS.dcm", "SEG.dcm"):
        found = masks_of(mmreg.read_labels(tmp_path / "out" / name, like=patient[2].read()))
        assert_same_masks(found, {name: masks[name] for name in ("Body", "Bowel")})


def test_segment_saves_strokes_without_their_background(tmp_path, load, patient, qtbot, finish, answer):
    qtbot.addWidget(widget := Segment(load.viewer))
    widget.image.layer = scans_of(load.workspace)["CT"].layer
    widget.new_button.click()
    finish(widget)
    data = widget.labels_layer().data
    data[: len(data) // 2], data[len(data) // 2 :] = 1, BACKGROUND_ID
    answer(tmp_path / "out")
    widget.dicom_button.click()
    finish(widget)
    assert mmreg.read_labels(tmp_path / "out" / "RS.dcm", like=patient[1].read()).ids() == [1]


def test_review_refuses_a_fixed_scan_that_is_not_dicom_before_it_asks(pair_2d, qtbot, finish, answer):
    qtbot.addWidget(tab := ExportTab(pair_2d.viewer))
    answer()
    tab.dicom_button.click()
    assert "is not DICOM" in finish(tab)
