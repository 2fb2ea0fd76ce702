from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from clinic_files import (
    FEET_FIRST,
    OBLIQUE,
    SHAPE,
    anatomy,
    assert_same_masks,
    dciodvfy_errors,
    judge,
    masks_of,
    write_series,
    write_structure_set,
)
from scipy.interpolate import RegularGridInterpolator

import napari_mmreg as mmreg
from napari_mmreg import BSplineTransform, Grid, Image, InputError, Labels, LinearTransform
from napari_mmreg.geometry import sample
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.dicom_export import DifferentPatients, save_labels_as_dicom

RIGID = LinearTransform.rigid(np.array([0.05, -0.03, 0.1]), np.array([1.3, -0.8, 0.4]))
PLACINGS = {
    "axial": {},
    "feet first": {"cosines": FEET_FIRST},
    "oblique": {"cosines": OBLIQUE},
    "tilted": {"tilt": 0.3},
}


def bent():
    lattice = Grid.aligned((9, 9, 9), 15.0, -60.0)
    return BSplineTransform(Image(np.random.default_rng(0).normal(0, 1.5, (9, 9, 9, 3)), lattice.affine)).then(RIGID)


def run_of(fixed, moving, transform=RIGID, labels=None):
    case = CaseFiles(fixed=fixed, moving=moving, moving_labels=labels).load()
    return mmreg.Run.of(case, mmreg.Result(transform, case.fixed.grid, mmreg.RegistrationSettings(), 0.0))


def exported(tmp_path, modality="MR", transform=RIGID, **placing):
    fixed = write_series(tmp_path / "fixed", **placing)
    moving = write_series(tmp_path / "moving", modality, **placing, PatientWeight=81)
    labels = write_structure_set(tmp_path / "RS.dcm", moving, anatomy()[0], numbers=[3, 12, 7])
    run = run_of(fixed.folder, moving.folder, transform, labels)
    mmreg.export_dicom(run, tmp_path / "out")
    return fixed, moving, run, tmp_path / "out"


def series_by_itk(folder):
    uid = pydicom.dcmread(folder / "IMG00001.dcm").SeriesInstanceUID
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), uid))
    return Image(sitk.GetArrayFromImage(image), Grid.from_sitk(image).affine)


@pytest.mark.parametrize(
    ("modality", "placing", "transform"),
    [("CT", "axial", RIGID), ("MR", "oblique", bent()), ("PT", "feet first", bent()), ("CT", "tilted", RIGID)],
)
def test_an_export_is_valid_and_reads_back(tmp_path, modality, placing, transform):
    fixed, moving, run, out = exported(tmp_path, modality, transform, **PLACINGS[placing])
    assert not dciodvfy_errors(fixed.folder / "0.dcm") | dciodvfy_errors(moving.folder / "0.dcm")
    for name in ("IMG00001", "IMG00009", "RS", "SEG", "REG"):
        assert not dciodvfy_errors(out / f"{name}.dcm"), name

    expected, found = run.result.warp(run.case.moving), series_by_itk(out)
    step = float(pydicom.dcmread(out / "IMG00001.dcm").get("RescaleSlope", 1))
    assert step == 1 or (modality == "PT" and step < expected.array.max() / 32000)
    assert np.abs(found.array - expected.array).max() <= 0.51 * step
    assert np.allclose((mmreg.read_image(out) if placing == "tilted" else found).affine, expected.affine, atol=1e-4)

    carried = run.result.warp(run.case.moving_labels)
    for name in ("RS.dcm", "SEG.dcm"):
        labels = mmreg.read_labels(out / name, like=fixed.read())
        assert_same_masks(masks_of(labels), masks_of(carried))
        assert (labels.names, labels.colours) == (carried.names, carried.colours)
    assert carried.mask(3)[carried.mask(12)].all()  # the body is whole under the lesion

    points = fixed.read().grid.points()
    back = mmreg.read_transform(out / "REG.dcm", (fixed.read(), moving.read()))
    assert np.abs(back.map_points(points) - transform.map_points(points)).max() < (1e-6 if transform is RIGID else 0.08)


def test_dciodvfy_would_notice_a_fault(tmp_path):
    file = pydicom.dcmread(exported(tmp_path)[3] / "RS.dcm")
    del file.StructureSetLabel
    file.save_as(tmp_path / "faulty.dcm")
    assert any("StructureSetLabel" in error for error in dciodvfy_errors(tmp_path / "faulty.dcm"))


@pytest.mark.parametrize("placing", ["axial", "feet first", "oblique"])
def test_plastimatch_and_highdicom_find_our_voxels(tmp_path, placing):
    fixed, _, _, out = exported(tmp_path, transform=LinearTransform.identity(3), **PLACINGS[placing])
    masks, image = anatomy()[1], fixed.read()
    mmreg.write_image(image, tmp_path / "fixed.nrrd")
    words = "--input", out / "RS.dcm", "--fixed", tmp_path / "fixed.nrrd", "--output-prefix", tmp_path / "masks"
    judge("plastimatch", "convert", *words)
    found = {path.stem: mmreg.read_image(path) for path in (tmp_path / "masks").iterdir()}
    for name in ("Body", "Bowel"):
        voxels = sample(found[name], image.grid.points(), labels=True) != 0
        assert 2 * (voxels & masks[name]).sum() / (voxels.sum() + masks[name].sum()) >= 0.98, name
    segments, uids = highdicom.seg.segread(out / "SEG.dcm"), [file.SOPInstanceUID for file in fixed.files]
    stacked = np.moveaxis(segments.get_pixels_by_source_instance(uids), -1, 0)
    assert_same_masks(dict(zip((one.SegmentLabel for one in segments.SegmentSequence), stacked, strict=True)), masks)


def test_the_registration_objects_run_the_ways_that_the_standard_says(tmp_path):
    fixed, moving, _, out = exported(tmp_path / "rigid")
    frames = [series.files[0].FrameOfReferenceUID for series in (fixed, moving)]
    file, points = pydicom.dcmread(out / "REG.dcm"), fixed.read().grid.points().reshape(-1, 3)
    assert [item.FrameOfReferenceUID for item in (file, *file.RegistrationSequence)] == [frames[0], *frames]
    stored = file.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    matrix = np.reshape(stored.FrameOfReferenceTransformationMatrix, (4, 4))
    assert stored.FrameOfReferenceTransformationMatrixType == "RIGID"
    assert np.allclose(RIGID.map_points(points) @ matrix[:3, :3].T + matrix[:3, 3], points)  # PS3.3, C.20.2.1.1

    _, moving, _, out = exported(tmp_path / "bent", transform=bent())
    (item,) = pydicom.dcmread(out / "REG.dcm").DeformableRegistrationSequence
    (grid,) = item.DeformableRegistrationGridSequence
    assert item.SourceFrameOfReferenceUID == moving.files[0].FrameOfReferenceUID
    placed = zip(grid.ImagePositionPatient, grid.GridResolution, grid.GridDimensions, strict=True)
    axes = [start + step * np.arange(count) for start, step, count in placed]
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3).astype(float)
    offsets = RegularGridInterpolator(axes[::-1], vectors)(points[:, ::-1])
    assert np.allclose(points + offsets, bent().map_points(points), atol=0.08)  # C.20.3.1.1


@pytest.mark.parametrize(("name", "transform"), [("rigid.tfm", RIGID), ("field.mha", bent())])
def test_plastimatchs_registration_objects_are_read_as_the_transforms_that_it_was_given(tmp_path, name, transform):
    """Ours read back too, so this also judges the directions in which we write."""
    fixed, moving = write_series(tmp_path / "fixed"), write_series(tmp_path / "moving", "MR")
    mmreg.write_transform(transform, tmp_path / name, (scans := (fixed.read(), moving.read()))[0].grid)
    words = "--fixed-rcs", fixed.folder, "--moving-rcs", moving.folder, "--output-dicom", tmp_path / "out"
    judge("plastimatch", "xf-convert", "--input", tmp_path / name, *words)
    (written,), points = (tmp_path / "out").iterdir(), scans[0].grid.points()
    assert np.allclose(mmreg.read_transform(written, scans).map_points(points), transform.map_points(points), atol=1e-3)


def test_the_files_join_the_fixed_study_with_new_uids_and_keep_a_pets_units(tmp_path):
    fixed, moving, _, out = exported(tmp_path, "PT")
    files = {path.stem: pydicom.dcmread(path) for path in out.iterdir()}
    old = {uid for file in fixed.files + moving.files for uid in (file.SOPInstanceUID, file.SeriesInstanceUID)}
    new = {uid for file in files.values() for uid in (file.SOPInstanceUID, file.SeriesInstanceUID)}
    assert len(new - old) == 9 + 3 + 4
    for file in files.values():
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber", "FrameOfReferenceUID"):
            assert str(file[keyword].value) == str(fixed.files[0][keyword].value)
        assert file.ContentQualification == "RESEARCH" and "derived for research" in file.SeriesDescription
    image = files["IMG00004"]
    assert (image.Units, image.SeriesTime, image.PatientWeight, image.ImageType[0]) == ("BQML", "101500", 81, "DERIVED")
    kinds = [item.RTROIInterpretedType for item in files["RS"].RTROIObservationsSequence]
    assert kinds == ["EXTERNAL", "ORGAN", "ORGAN"] and files["RS"].ApprovalStatus == "UNAPPROVED"


def test_a_moving_scan_that_is_not_dicom_becomes_a_secondary_capture(tmp_path):
    fixed, notes = write_series(tmp_path / "fixed", cosines=OBLIQUE), []
    image = fixed.read()
    mmreg.write_image(image.with_array(np.where(image.array > 400, np.nan, image.array / 7e4)), tmp_path / "map.nii")
    run = run_of(fixed.folder, tmp_path / "map.nii")
    mmreg.export_dicom(run, tmp_path / "out", notify=notes.append)
    expected, found = run.result.warp(run.case.moving), series_by_itk(tmp_path / "out")
    assert np.nanmax(np.abs(found.array - expected.array)) < 3e-7 and np.allclose(found.affine, image.affine, atol=1e-4)
    assert not dciodvfy_errors(tmp_path / "out/IMG00001.dcm") | dciodvfy_errors(tmp_path / "out/REG.dcm")
    assert "could not be checked" in notes[0]


def test_painted_labels_lie_on_the_true_slices_of_an_uneven_series(tmp_path):
    series = write_series(tmp_path / "ct", heights=[0, 4, 8, 12, 14.5, 17, 19.5, 22, 24.5])
    image, (source,) = series.read(), mmreg.list_images(series.folder)
    array = np.zeros(image.grid.shape, np.uint8)
    array[:, 5:12, 5:12] = 200
    labels = Labels(array, image.affine, names={200: "a\\b\n" + "é" * 80, 9: "unused"})
    structures, segments = save_labels_as_dicom(labels, source, image, tmp_path / "out")
    heights = [item.ContourData[2] for item in pydicom.dcmread(structures).ROIContourSequence[1].ContourSequence]
    assert heights == [file.ImagePositionPatient[2] for file in series.files]
    for path in (structures, segments):
        back = mmreg.read_labels(path, lambda note: None, like=image)
        assert np.array_equal(back.array, array) and back.names == {9: "unused", 200: "a/b " + "é" * 30}
        assert not dciodvfy_errors(path)
    with pytest.raises(InputError, match="no voxel"):
        save_labels_as_dicom(labels.with_array(0 * array), source, image, tmp_path / "empty")
    assert not (tmp_path / "empty").exists()


def test_a_name_in_another_character_set_and_a_faulty_number_are_copied_as_they_are(tmp_path):
    name = "Yamada^Tarou=山田^太郎"
    series = write_series(tmp_path / "ct", SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName=name)
    for path in series.folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"DS\x04\x0070.0", b"DS\x04\x0070,5"))
    for path in mmreg.export_dicom(run_of(series.folder, series.folder), tmp_path / "out"):
        assert str(pydicom.dcmread(path).PatientName) == name and b"70,5" in path.read_bytes()


def test_two_patients_need_a_confirmation_and_the_second_stays_unnamed(tmp_path):
    fixed = write_series(tmp_path / "fixed")
    run = run_of(fixed.folder, write_series(tmp_path / "moving", "PT", PatientID="ID-2", PatientName="Second").folder)
    with pytest.raises(DifferentPatients, match="different patient ids"):
        mmreg.export_dicom(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    for path in mmreg.export_dicom(run, tmp_path / "out", different_patients=True):
        assert (
            b"ID-77123" in path.read_bytes() and b"ID-2" not in path.read_bytes() and b"Second" not in path.read_bytes()
        )


def test_a_refused_or_failed_export_leaves_nothing_and_replaces_nothing(tmp_path, monkeypatch):
    fixed, _, run, out = exported(tmp_path)
    mmreg.write_image(fixed.read(), tmp_path / "fixed.nii")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    other_grid = replace(run, result=replace(run.result, fixed_grid=Grid.aligned(SHAPE)))
    for refused, folder, cause in [
        (run, out, "holds DICOM files already"),
        (run, fixed.folder / "new", "would gain series"),
        (other_grid, tmp_path / "new", "no longer"),
        (run_of(tmp_path / "fixed.nii", fixed.folder), tmp_path / "new", r"fixed\.nii is not DICOM"),
        (
            run_of(fixed.folder / "0.dcm", fixed.folder / "1.dcm", LinearTransform.identity(2)),
            tmp_path / "new",
            "slice",
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            mmreg.export_dicom(refused, folder)
    save_as = pydicom.Dataset.save_as

    def until_full(file, path, **options):
        if file.InstanceNumber == 5:
            raise OSError(28, "No space left on device")
        save_as(file, path, **options)

    monkeypatch.setattr(pydicom.Dataset, "save_as", until_full)
    with pytest.raises(OSError, match="No space"):
        mmreg.export_dicom(run, tmp_path / "new" / "deeper")
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
