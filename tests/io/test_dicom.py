import shutil
import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import napari_mmreg as mmreg
from napari_mmreg import Grid, InputError
from napari_mmreg.geometry import sample

AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]


def dataset(**fields):
    result = pydicom.Dataset()
    result.update(fields)
    return result


def write_slice(folder, position, *, pixels=None, syntax=uid.ExplicitVRLittleEndian, **fields):
    """Write a slice of 6 rows and 8 columns. Names and instance numbers say nothing of its position."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(len(list(folder.iterdir())))
    file = dataset(
        SOPClassUID=uid.CTImageStorage,
        SeriesInstanceUID="1.2.3",
        Modality="CT",
        PatientName="Identifying^Name",
        InstanceNumber=int(rng.integers(999)),
        ImagePositionPatient=[round(float(part), 4) for part in position],
        ImageOrientationPatient=AXIAL,
        PixelSpacing=[0.5, 0.8],
    )
    file.set_pixel_data(
        rng.integers(0, 4000, (6, 8)).astype(np.uint16) if pixels is None else pixels, "MONOCHROME2", 16
    )
    file.update(fields)
    if syntax.is_compressed:
        file.compress(syntax)
    file.file_meta.TransferSyntaxUID = syntax
    path = folder / f"IM{rng.integers(10**9)}"
    file.save_as(path, enforce_file_format=True)
    return path


def assert_every_slice_in_place(image, paths):
    """Each stored pixel, rescaled, is found at its world point (DICOM PS3.3, C.7.6.2.1.1)."""
    for path in paths:
        file = pydicom.dcmread(path)
        along_row, along_column = np.reshape(file.ImageOrientationPatient, (2, 3))
        rows, columns = np.indices((file.Rows, file.Columns))[..., None]
        points = file.ImagePositionPatient + columns * 0.8 * along_row + rows * 0.5 * along_column
        expected = file.pixel_array * float(file.get("RescaleSlope", 1)) + float(file.get("RescaleIntercept", 0))
        assert np.allclose(sample(image, points), expected, atol=0.5)


@pytest.mark.parametrize(
    ("cosines", "step"),
    [
        (AXIAL, [0, 0, -2]),
        (SAGITTAL, [3, 0, 0]),
        ([0.6, 0.8, 0, 0, 0, -1], [-0.8, 0.6, 0]),
        ([1, 0, 0, 0, 0.96, -0.28], [0, 0, 2.5]),
    ],
    ids=["axial", "sagittal", "oblique", "tilted gantry"],
)
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_every_slice_lies_at_its_position(tmp_path, cosines, step, syntax):
    fields = {"ImageOrientationPatient": cosines, "RescaleIntercept": -1024, "RescaleSlope": 1, "syntax": syntax}
    paths = [write_slice(tmp_path / "deeper", np.multiply(step, n) + 7, **fields) for n in range(4)]
    (tmp_path / "README.txt").write_text("not DICOM")
    shutil.copy(paths[0], tmp_path / "a second copy")
    image = mmreg.read_image(tmp_path, notify=pytest.fail)
    assert (image.array.shape, image.array.dtype, image.modality) == ((4, 6, 8), np.int16, "CT")
    assert_every_slice_in_place(image, paths)


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_jpeg_slices_are_decoded_and_rescaled_once(tmp_path, compressor, photometric):
    stored = np.random.default_rng(0).integers(0, 4000, (3, 32, 32)).astype(np.uint16)
    for z, plane in enumerate(stored):
        sitk.WriteImage(
            sitk.GetImageFromArray(plane), tmp_path / f"{z}.dcm", useCompression=True, compressor=compressor
        )
        file = pydicom.dcmread(tmp_path / f"{z}.dcm")
        assert file.file_meta.TransferSyntaxUID.is_compressed
        file.update(
            {"SeriesInstanceUID": "1.2", "ImagePositionPatient": [0, 0, z], "RescaleSlope": 2, "RescaleIntercept": z}
        )
        file.PhotometricInterpretation = photometric
        file.save_as(tmp_path / f"{z}.dcm")
    assert np.array_equal(mmreg.read_image(tmp_path).array, 2 * stored + np.arange(3)[:, None, None])


def test_each_slice_has_its_own_slope_and_nearly_even_steps_are_not_resampled(tmp_path):
    ones = np.ones((6, 8), np.uint16)
    for n, z in enumerate([0, 3.27, 6.46, 9.73]):
        write_slice(tmp_path, [0, 0, z], pixels=ones, RescaleSlope=n + 0.5, RescaleIntercept=0)
    assert mmreg.read_image(tmp_path, notify=pytest.fail).array[:, 0, 0].tolist() == [0.5, 1.5, 2.5, 3.5]


@pytest.mark.parametrize("heights", [[0, 2, 4, 8, 10], [0, 5, 10, 11, 12, 13]], ids=["missing", "thick then thin"])
def test_uneven_slices_keep_their_positions_and_the_user_is_told(tmp_path, heights):
    paths = [write_slice(tmp_path, [0, 0, z]) for z in heights]
    with pytest.warns(UserWarning, match="uneven slice steps.*resampled"):
        assert_every_slice_in_place(mmreg.read_image(tmp_path), paths)


def test_a_run_keeps_and_shows_the_warning_about_a_missing_slice(command, tmp_path):
    for z in (0, 2, 4, 8, 10):
        write_slice(tmp_path / "scan", [0, 0, z])
    ended = command("register", tmp_path / "scan", tmp_path / "scan", "-o", tmp_path / "run", stages="rigid")
    assert "slice may be missing" in ended.err
    assert "slice may be missing" in mmreg.load_run(tmp_path / "run").result.notes[0]
    assert f"{tmp_path}/scan has" not in (tmp_path / "run/run.json").read_text()


def test_no_series_is_chosen_silently(tmp_path):
    for number, name in ((7, "AX T1"), (12, "AX T2")):
        fields = {"SeriesNumber": number, "SeriesInstanceUID": f"1.{number}", "SeriesDescription": name}
        paths = [write_slice(tmp_path, [0, 0, z], **fields) for z in range(3)]
    with pytest.raises(InputError, match=r"2 series.*1: CT AX T1, axial, 8×6×3; 2: CT AX T2"):
        mmreg.read_image(tmp_path)
    assert [source.series for source in mmreg.list_images(tmp_path)] == [1, 2]
    assert_every_slice_in_place(mmreg.read_image(tmp_path, series=2), paths)


def test_slices_of_different_orientations_are_never_stacked(tmp_path):
    for n in range(2):
        write_slice(tmp_path, [0, 0, n])
        write_slice(tmp_path, [n, 0, 0], ImageOrientationPatient=SAGITTAL)
    with pytest.raises(InputError, match="differ in orientation"):
        mmreg.read_image(tmp_path)
    assert [source.read().array.shape for source in mmreg.list_images(tmp_path)] == [(2, 6, 8)] * 2


@pytest.mark.parametrize("second_echo", [range(3), range(2)], ids=["whole", "incomplete"])
def test_echoes_are_volumes_to_choose_from(tmp_path, second_echo):
    paths = [write_slice(tmp_path, [0, 0, z], EchoTime=80) for z in second_echo]
    for z in range(3):
        write_slice(tmp_path, [0, 0, z], EchoTime=10)
    assert_every_slice_in_place(mmreg.read_image(tmp_path, volume=2), paths)


def test_enhanced_frames_have_their_own_positions_and_slopes(tmp_path):
    shared = dataset(
        PlaneOrientationSequence=[dataset(ImageOrientationPatient=SAGITTAL)],
        PixelMeasuresSequence=[dataset(PixelSpacing=[2, 3])],
    )
    frames = [
        dataset(
            PlanePositionSequence=[dataset(ImagePositionPatient=[x, 0, 0])],
            PixelValueTransformationSequence=[dataset(RescaleSlope=x, RescaleIntercept=0.5)],
        )
        for x in (4, 2, 6)
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    image = mmreg.read_image(write_slice(tmp_path, [9, 9, 9], pixels=np.ones((3, 6, 8), np.uint16), **groups))
    assert sample(image, [[2, 21, -10], [4, 0, 0], [6, 0, 0]]).tolist() == [2.5, 4.5, 6.5]


def siemens_header(**fields):
    """The private image header, in its second version: each field, and then its values as text."""
    packed = struct.pack("<8s2I", b"SV10", len(fields), 77)
    for name, (kind, values) in fields.items():
        packed += struct.pack("<64si4s3i", name.encode(), len(values), kind.encode(), 0, len(values), 77)
        packed += b"".join(struct.pack("<4i12s", 12, 12, 77, 12, str(value).encode()) for value in values)
    return packed


@pytest.mark.filterwarnings("ignore:The DICOM readers")
@pytest.mark.parametrize("direction", [1, -1])
def test_each_siemens_mosaic_is_a_volume_that_lies_where_nibabel_puts_it(tmp_path, direction):
    from nibabel.nicom.dicomwrappers import MosaicWrapper

    header = siemens_header(NumberOfImagesInMosaic=("US", [7]), SliceNormalVector=("FD", [direction, 0, 0]))
    fields = {"ImageType": ["ORIGINAL", "MOSAIC"], "ImageOrientationPatient": SAGITTAL, "SpacingBetweenSlices": 3}
    for time in (1, 2):
        tiled = np.random.default_rng(time).integers(0, 4000, (12, 15)).astype(np.uint16)
        file = pydicom.dcmread(path := write_slice(tmp_path, [5, 6, 7], pixels=tiled, AcquisitionNumber=time, **fields))
        file.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
        file.save_as(path)
    image, reference = mmreg.read_image(tmp_path, volume=2), MosaicWrapper(file)
    assert image.array.shape == (7, 4, 5)
    assert np.allclose(sample(image, Grid((4, 5, 7), reference.affine).points()), reference.get_data(), atol=0.1)


def assert_as_simpleitk_reads(path, scale=1):
    file, image = sitk.ReadImage(path, sitk.sitkFloat32), mmreg.read_image(path, notify=pytest.fail)
    assert image.array.size == file.GetNumberOfPixels()
    assert np.allclose(sample(image, Grid.from_sitk(file).points()), scale * sitk.GetArrayFromImage(file), atol=0.1)


@pytest.mark.parametrize("offsets", [[0, 2.5, 5], [7, 9.5, 12], [0, -2.5, -5]], ids=["relative", "absolute", "down"])
def test_a_dose_is_in_grays_at_its_planes(tmp_path, offsets):
    stored = np.random.default_rng(0).integers(0, 4000, (3, 6, 8)).astype(np.uint16)
    fields = {"GridFrameOffsetVector": offsets, "FrameIncrementPointer": 0x3004000C, "DoseGridScaling": 0.25}
    path = write_slice(tmp_path, [5, 6, 7], pixels=stored, SOPClassUID=uid.RTDoseStorage, **fields)
    assert_as_simpleitk_reads(path, 0.25)  # which leaves out the scaling


@pytest.mark.parametrize("step", [4, -4])
def test_a_spect_volume_is_placed_by_its_detector_and_its_signed_step(tmp_path, step):
    stored = np.random.default_rng(0).integers(0, 4000, (3, 6, 8)).astype(np.uint16)
    fields = {"SOPClassUID": uid.NuclearMedicineImageStorage, "SliceVector": [1, 2, 3], "SpacingBetweenSlices": step}
    detector = dataset(ImagePositionPatient=[5, 6, 7], ImageOrientationPatient=SAGITTAL)
    path = write_slice(tmp_path, [0, 0, 0], pixels=stored, DetectorInformationSequence=[detector], **fields)
    assert_as_simpleitk_reads(path)
    with pytest.raises(InputError, match="where its slices lie"):
        mmreg.read_image(write_slice(tmp_path, [], pixels=stored, **fields))


def test_a_file_without_an_image_is_skipped_in_a_folder_and_named_on_its_own(tmp_path):
    file = pydicom.dcmread(write_slice(tmp_path, [0, 0, 0]))
    del file.PixelData
    file.SOPClassUID = file.file_meta.MediaStorageSOPClassUID = uid.RTStructureSetStorage
    file.save_as(tmp_path / "contours")
    assert len(mmreg.list_images(tmp_path)) == 1
    with pytest.raises(InputError, match="no image, such as a structure set"):
        mmreg.read_image(tmp_path / "contours")


def test_unused_high_bits_are_ignored(tmp_path):
    path = write_slice(tmp_path, [0, 0, 0], pixels=np.full((6, 8), 0x1FFE, np.int16), BitsStored=12, HighBit=11)
    assert np.all(mmreg.read_image(path).array == -2)


def test_a_colour_slice_is_2d_colour(tmp_path):
    path = write_slice(tmp_path, [0, 0, 0])
    file, colours = pydicom.dcmread(path), np.arange(144, dtype=np.uint8).reshape(6, 8, 3)
    file.set_pixel_data(colours, "RGB", 8)
    file.save_as(path)
    assert np.array_equal(mmreg.read_image(path).array, colours)


@pytest.mark.filterwarnings("ignore:End of file")
def test_a_truncated_jpeg_slice_is_refused(tmp_path):
    noise = np.random.default_rng(0).integers(0, 4000, (64, 64)).astype(np.uint16)
    sitk.WriteImage(sitk.GetImageFromArray(noise), tmp_path / "a.dcm", useCompression=True, compressor="JPEG")
    (tmp_path / "a.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        mmreg.read_image(tmp_path)


def test_one_slice_is_a_2d_image(tmp_path):
    image = mmreg.read_image(write_slice(tmp_path, [1, 2, 3]))
    assert np.allclose(image.grid.to_world([1, 1]), [1.8, 2.5])


@pytest.mark.parametrize("length", [140, 400, -30])
def test_a_truncated_slice_is_refused_by_name(tmp_path, length):
    last = [write_slice(tmp_path, [0, 0, z]) for z in range(3)][-1]
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{last.name} is truncated"):
        mmreg.read_image(tmp_path)


@pytest.mark.parametrize(
    ("positions", "fields", "cause"),
    [
        ([[0, 0, 0], [5, 0, 1], [0, 0, 2]], {}, "shifted sideways"),
        ([[0, 0, 0], [0, 0, 0], [0, 0, 2]], {}, "several slices at some positions"),
        ([[0, 0, 0]], {"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
        ([[0, 0, 0]], {"Rows": 60000, "Columns": 60000}, "the limit"),
    ],
)
def test_what_is_no_plain_stack_is_refused_with_its_cause(tmp_path, positions, fields, cause):
    for position in positions:
        write_slice(tmp_path, position, **fields)
    with pytest.raises(InputError, match=cause):
        mmreg.read_image(tmp_path)


@pytest.mark.parametrize(("length", "folder"), [(-120, "a"), (140, "b")], ids=["names its series", "lies apart"])
def test_a_damaged_file_does_not_stop_other_series(tmp_path, length, folder):
    for z in range(3):
        write_slice(tmp_path / "a", [0, 0, z], SeriesNumber=1)
        last = write_slice(tmp_path / folder, [0, 0, z], SeriesNumber=2, SeriesInstanceUID="1.2.4")
    last.write_bytes(last.read_bytes()[:length])
    with pytest.warns(UserWarning, match="damaged files of other series"):
        assert mmreg.read_image(tmp_path, series=1).array.shape == (3, 6, 8)
    with pytest.raises(InputError, match=f"{last.name} is truncated"):
        mmreg.read_image(tmp_path, series=2)


def test_colour_in_lossless_jpeg_is_read(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(colours, True), tmp_path / "a.dcm", useCompression=True, compressor="JPEG")
    assert "Lossless" in pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.name
    assert np.array_equal(mmreg.read_image(tmp_path / "a.dcm").array, colours)


def test_no_patient_identifier_is_kept(tmp_path):
    for z in range(2):
        write_slice(tmp_path / "scan", [0, 0, z], PatientID="Identifying1")
    image = mmreg.read_image(tmp_path / "scan")
    assert "Identifying" not in repr([image, mmreg.list_images(tmp_path / "scan")])
    for name in ("a.nii", "a.nrrd", "a.mha"):
        mmreg.write_image(image, tmp_path / name)
        assert b"Identifying" not in (tmp_path / name).read_bytes()


def flat(value):
    return np.full((6, 8), value, np.uint16)


def values_of_each_volume(folder):
    return [np.unique(source.read(pytest.fail).array).tolist() for source in mmreg.list_images(folder)]


def add_private(path, tag, kind, value):
    file = pydicom.dcmread(path)
    file.add_new(tag, kind, value)
    file.save_as(path)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("DiffusionBValue", (0, 1000)),
        ("DiffusionGradientOrientation", ([0, 0, 1], [0, 1, 0])),
        ("InversionTime", (100, 900)),
        ("FlipAngle", (5, 20)),
        ("TriggerTime", (20, 400)),
        ("AcquisitionTime", ("101500", "101530")),
        ("ConvolutionKernel", ("B30f", "B70f")),
        ("SIEMENS", (0x0019100C, "IS", (0, 1000))),
        ("GE MEDICAL SYSTEMS", (0x0043102F, "SS", (0, 1))),
        ("Philips", (0x20011003, "FL", (0, 1000))),
    ],
)
def test_volumes_do_not_mix_whatever_the_instance_numbers(tmp_path, keyword, values):
    for z in range(6):
        for n in (0, 1):
            if len(values) == 2:
                write_slice(tmp_path, [0, 0, z], pixels=flat(n), Modality="MR", **{keyword: values[n]})
            else:
                path = write_slice(tmp_path, [0, 0, z], pixels=flat(n), Modality="MR", Manufacturer=keyword)
                add_private(path, *values[:2], values[2][n])
    assert sorted(values_of_each_volume(tmp_path)) == [[0], [1]]


def test_diffusion_volumes_keep_the_order_in_which_they_were_taken_even_if_one_is_incomplete(tmp_path):
    for n, b in enumerate((1000, 0, 500)):
        for z in range(3 if b == 500 else 4):
            write_slice(tmp_path, [0, 0, z], pixels=flat(b), DiffusionBValue=b, InstanceNumber=10 * n + z)
    assert values_of_each_volume(tmp_path) == [[1000], [0], [500]]
    assert mmreg.list_images(tmp_path)[0].description.endswith("b = 1000")


@pytest.mark.parametrize(
    ("heights", "thickness", "volumes"),
    [
        (([0, 5, 10], [2.5, 7.5, 12.5]), 5, [[1], [2]]),
        (([0, 5, 10], [2.5, 7.5, 12.5]), 2.5, [[1, 2]]),
        (([0, 2, 4], [6, 8, 10]), 5, [[1, 2]]),
    ],
    ids=["two passes", "odd and even slices", "the table moved"],
)
def test_acquisitions_are_split_only_if_each_covers_the_body(tmp_path, heights, thickness, volumes):
    for number, group in enumerate(heights, 1):
        for z in group:
            write_slice(tmp_path, [0, 0, z], pixels=flat(number), AcquisitionNumber=number, SliceThickness=thickness)
    assert values_of_each_volume(tmp_path) == volumes
    with mmreg.io.earlier_rules():
        assert values_of_each_volume(tmp_path) == [[1, 2]]


@pytest.mark.parametrize("acquisitions", [[1] * 6, [1, 1, 1, 2, 2, 2]], ids=["taken again", "blocks that touch"])
def test_a_position_that_comes_twice_is_used_once_and_the_user_is_told(tmp_path, acquisitions):
    for n, (z, number) in enumerate(zip([0, 2, 4, 4, 6, 8], acquisitions, strict=True)):
        write_slice(tmp_path, [0, 0, z], pixels=flat(n), InstanceNumber=n, AcquisitionNumber=number)
    with pytest.warns(UserWarning, match="repeats a position in 1 of"):
        image = mmreg.read_image(tmp_path)
    assert (image.array[:, 0, 0].tolist(), image.grid.spacing_mm[0]) == ([0, 1, 3, 4, 5], 2)


def test_series_that_an_anonymiser_gave_one_uid_stay_apart(tmp_path):
    for number in (1, 2):
        for z in range(2):
            write_slice(tmp_path, [0, 0, z + 2 * number], pixels=flat(number), SeriesNumber=number)
    assert values_of_each_volume(tmp_path) == [[1], [2]]


def region(units, x, y):
    sizes = {"PhysicalDeltaX": x, "PhysicalDeltaY": y}
    return dataset(PhysicalUnitsXDirection=units, PhysicalUnitsYDirection=3, **sizes)


@pytest.mark.parametrize(
    "fields",
    [
        {"ImagerPixelSpacing": [0.2, 0.3]},
        {"NominalScannedPixelSpacing": [0.2, 0.3]},
        {"ImagePlanePixelSpacing": [0.2, 0.3]},
        {"SequenceOfUltrasoundRegions": [region(4, 0.01, 0.5), region(3, 0.03, 0.02)]},
    ],
)
@pytest.mark.parametrize("stated", [None, [0, 0]])
def test_the_pixel_size_is_found_wherever_its_kind_of_image_keeps_it(tmp_path, fields, stated):
    image = mmreg.read_image(write_slice(tmp_path, [0, 0, 0], PixelSpacing=stated, **fields), notify=pytest.fail)
    assert image.calibrated and np.allclose(image.grid.spacing_mm, [0.2, 0.3])


def test_without_a_pixel_size_the_user_is_told_and_pixels_keep_their_shape(tmp_path):
    two_scales = [region(3, 0.03, 0.03), region(3, 0.01, 0.01)]
    fields = {"PixelSpacing": None, "PixelAspectRatio": [4, 2], "SequenceOfUltrasoundRegions": two_scales}
    with pytest.warns(UserWarning, match="no pixel size"):
        image = mmreg.read_image(write_slice(tmp_path, [0, 0, 0], **fields))
    assert not image.calibrated and image.grid.spacing_mm.tolist() == [2, 1]


def test_scans_share_a_frame_if_their_headers_do_and_a_warped_one_takes_its_targets(tmp_path):
    first, same, other, none = (
        mmreg.read_image(write_slice(tmp_path, [0, 0, 0], FrameOfReferenceUID=name))
        for name in ("1.2.34", "1.2.34", "1.2.35", "")
    )
    assert first.frame == same.frame != other.frame and none.frame is None and "1.2.34" not in first.frame
    assert mmreg.resample(other, first.grid, mmreg.LinearTransform.rigid(0.1)).frame == first.frame
    mmreg.write_image(first, tmp_path / "a.nii")
    assert first.frame.encode() not in (tmp_path / "a.nii").read_bytes()


def test_monochrome1_keeps_its_values_and_stays_inverted_in_a_copy(tmp_path):
    image = mmreg.read_image(write_slice(tmp_path, [0, 0, 0], pixels=flat(7), PhotometricInterpretation="MONOCHROME1"))
    mmreg.write_image(image, tmp_path / "a.nii")
    assert image.array.max() == 7 and image.inverted and mmreg.read_image(tmp_path / "a.nii").inverted


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_slices_without_a_preamble_or_a_suffix_are_read(tmp_path, implicit, little):
    for z in range(3):
        file = pydicom.dcmread(path := write_slice(tmp_path, [0, 0, z], pixels=flat(z + 1)))
        bare = dataset(**{element.keyword: element.value for element in file})
        bare.add_new("PixelData", "OW", flat(z + 1).astype("<u2" if little else ">u2").tobytes())
        bare.save_as(path, implicit_vr=implicit, little_endian=little)
    (tmp_path / "voxels").write_bytes(flat(8).tobytes())
    assert mmreg.read_image(tmp_path).array[:, 0, 0].tolist() == [1, 2, 3]


def test_a_parametric_map_has_floats(tmp_path):
    file, values = pydicom.dcmread(path := write_slice(tmp_path, [0, 0, 0])), flat(3) / np.float32(8)
    del file.PixelData, file.BitsStored, file.HighBit, file.PixelRepresentation
    file.update({"BitsAllocated": 32, "FloatPixelData": values.tobytes()})
    file.save_as(path)
    assert np.array_equal(mmreg.read_image(path).array, values)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_united_imagings_grid_is_cut_into_its_slices_or_refused(tmp_path, syntax):
    tiled = np.kron(np.arange(6).reshape(2, 3), flat(1)).astype(np.uint16)
    path = write_slice(tmp_path, [0, 0, 0], pixels=tiled, ImageType=["ORIGINAL", "VFRAME"], syntax=syntax)
    add_private(path, 0x00651050, "DS", 5)
    with pytest.raises(InputError, match="United Imaging"):
        mmreg.read_image(path)
    add_private(path, 0x00651051, "SQ", [dataset(ImagePositionPatient=[1, 2, -3 * n]) for n in range(5)])
    image = mmreg.read_image(path)
    assert image.array.shape == (5, 6, 8) and sample(image, [[1, 2, -9], [6, 4, 0]]).tolist() == [3, 0]
