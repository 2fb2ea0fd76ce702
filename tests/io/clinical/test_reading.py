import re
import shutil
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
from clinic_files import (
    AXIAL,
    FEET_FIRST,
    OBLIQUE,
    SHAPE,
    anatomy,
    assert_same_masks,
    box,
    dataset,
    masks_of,
    save,
    write_series,
    write_structure_set,
)
from pydicom import uid
from pydicom.sr.codedict import codes

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError, LinearTransform
from napari_mmreg.io import read_mask
from napari_mmreg.io.clinical.objects import listed, survey


@pytest.fixture
def ct(tmp_path):
    return write_series(tmp_path / "patient" / "ct")


def read(path, like):
    notes = []
    return mmreg.read_labels(path, notes.append, like=like), " ".join(notes)


@pytest.mark.parametrize("placing", [{}, {"cosines": FEET_FIRST}, {"cosines": OBLIQUE}, {"tilt": 0.3}])
def test_a_structure_set_has_its_holes_pieces_gaps_overlaps_names_and_colours(tmp_path, placing):
    series, (contours, masks) = write_series(tmp_path / "ct", **placing), anatomy()
    path = write_structure_set(tmp_path / "RS", series, contours | {"Unused": []}, numbers=[4, 0, 300, 9])
    labels, notes = read(path, series.read())
    assert_same_masks(masks_of(labels), masks | {"Unused": np.zeros(SHAPE, bool)})
    assert labels.names == {4: "Body", 301: "Läsion", 300: "Bowel", 9: "Unused"} and not notes
    assert labels.colours[4] == (1, 4 / 255, 0.2)
    assert np.array_equal(labels.array == 301, masks["Läsion"])
    assert len(mmreg.read_label_layers(path, like=series.read())) == 3
    assert np.array_equal(read_mask(path, like=series.read()).array != 0, masks["Body"])


def test_contours_on_every_other_slice_stay_so(tmp_path, ct):
    path = write_structure_set(tmp_path / "RS.dcm", ct, {"a": [(index, box(2, 2, 5, 5)) for index in (1, 3, 5, 7)]})
    assert np.flatnonzero(read(path, ct.read())[0].array.any((1, 2))).tolist() == [1, 3, 5, 7]


def test_an_uneven_series_gets_no_stripes(tmp_path):
    series = write_series(tmp_path / "ct", heights=[0, 5, 10, 15, 17.5, 20, 22.5, 25, 27.5])
    path = write_structure_set(tmp_path / "RS.dcm", series, {"Body": anatomy()[0]["Body"]})
    assert read(path, series.read())[0].array[:, 5, 5].tolist() == [1] * 12


@pytest.mark.parametrize(("turn", "message"), [(0, "off the planes of fine"), (0.5, "tilted off the planes")])
def test_contours_serve_another_series_of_their_frame_of_reference(tmp_path, ct, turn, message):
    path = write_structure_set(tmp_path / "RS.dcm", ct, {"a": [(index, box(6, 8, 18, 24)) for index in range(2, 7)]})
    grid = Grid.covering(ct.read().grid.corners(3), 0.6)
    affine = LinearTransform.rigid(np.array([turn, 0, 0]), 0, grid.centre).matrix @ grid.affine
    other = Image(np.zeros(grid.shape), affine, "fine", frame=ct.read().frame)
    labels, notes = read(path, other)
    expected = mmreg.resample(read(path, ct.read())[0], other.grid, labels=True).array
    assert 2 * (labels.array & expected).sum() / (labels.array.sum() + expected.sum()) > 0.95 and message in notes


def test_a_faulty_structure_is_named_with_its_cause_and_the_rest_are_read(tmp_path, ct):
    ring = ct.world(2, box(2, 2, 9, 9))
    faulty = {
        "Wire": [(1, box(2, 2, 9, 9)), ("OPEN_PLANAR", ring)],
        "Bent": [(1, box(2, 2, 9, 9)), ("CLOSED_PLANAR", ring + np.outer([0, 0, 3, 0], [0, 0, 1]))],
        "Isocentre": [("POINT", ring[:1])],
    }
    causes = [
        "Wire, as it has an open contour",
        "Bent, as a contour of it runs off its plane",
        "Isocentre, as it is a p",
    ]
    labels, notes = read(write_structure_set(tmp_path / "RS.dcm", ct, anatomy()[0] | faulty), ct.read())
    assert_same_masks(masks_of(labels), anatomy()[1])
    assert all(cause in notes for cause in causes)
    for (name, contours), cause in zip(faulty.items(), causes, strict=True):
        with pytest.raises(InputError, match=cause):
            read(write_structure_set(tmp_path / "RS.dcm", ct, {name: contours}), ct.read())
    between = write_structure_set(tmp_path / "RS.dcm", ct, {"a": [("CLOSED_PLANAR", ring + np.array([0, 0, 1]))]})
    labels, notes = read(between, ct.read())
    assert "1 mm off the planes" in notes and np.flatnonzero(labels.array.any((1, 2))).tolist() == [2]


def test_a_structure_set_without_its_series_is_refused(tmp_path, ct):
    path = write_structure_set(tmp_path / "RS.dcm", ct, anatomy()[0])
    far = Image(np.zeros(SHAPE), Grid.aligned(SHAPE, 1.0, 500.0).affine)
    for like in (None, write_series(tmp_path / "other").read(), far):
        with pytest.raises(InputError, match=r"series .*is missing"):
            read(path, like)


def write_segmentation(path, series, kind="BINARY", **options):
    """By highdicom. A label map cannot overlap, so it has the lesion alone."""
    masks = {name: mask for name, mask in anatomy()[1].items() if kind != "LABELMAP" or name == "Läsion"}
    described = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(masks, 1)
    ]
    described[0].RecommendedDisplayCIELabValue = [*highdicom.color.CIELabColor.from_rgb(255, 0, 51).value]
    values = np.stack([*masks.values()], -1)
    values = np.where(values, 0.6, 0.2) if kind == "FRACTIONAL" else values
    made = highdicom.seg.Segmentation(
        series.files,
        values,
        kind,
        described,
        uid.generate_uid(),
        5,
        uid.generate_uid(),
        1,
        "a",
        "b",
        "1",
        "1",
        **options,
    )
    made.SpecificCharacterSet = "ISO_IR 192"
    made.save_as(path)
    return masks


@pytest.mark.parametrize(
    ("kind", "cosines", "syntax"),
    [
        ("BINARY", OBLIQUE, uid.ExplicitVRLittleEndian),
        ("BINARY", FEET_FIRST, uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", AXIAL, uid.RLELossless),
        ("LABELMAP", AXIAL, uid.ExplicitVRLittleEndian),
    ],
)
def test_a_segmentation_is_what_highdicom_wrote(tmp_path, kind, cosines, syntax):
    series, path = write_series(tmp_path / "ct", cosines=cosines), tmp_path / "ct" / "seg.dcm"
    masks = write_segmentation(path, series, kind, transfer_syntax_uid=syntax)
    labels, notes = read(path, series.read())
    assert_same_masks(masks_of(labels), masks)
    assert labels.colours[1] == (1, 0, 0.2) and ("fractions" in notes) == (kind == "FRACTIONAL")
    alone = mmreg.resample(read(path, None)[0], labels.grid, labels=True)
    assert_same_masks(masks_of(alone), masks)
    assert np.array_equal(mmreg.read_image(path, notify=len).array, read(path, None)[0].array)
    assert_same_masks(masks_of(read(series.folder, series.read())[0]), masks)
    flipped = replace(labels, array=labels.array[::-1, :, ::-1], affine=labels.grid[::-1, :, ::-1].affine)
    assert np.array_equal(read(path, flipped)[0].array, flipped.array)


def matrix_item(matrix):
    return dataset(FrameOfReferenceTransformationMatrix=np.ravel(matrix).round(8).tolist())


def write_rigid(path, registered, matrices):
    """`matrices` has, for each frame of reference, those that take its points into the registered one."""
    items = [
        dataset(
            FrameOfReferenceUID=frame,
            MatrixRegistrationSequence=[dataset(MatrixSequence=[matrix_item(matrix) for matrix in chain])],
        )
        for frame, chain in matrices.items()
    ]
    file = dataset(SOPClassUID=uid.SpatialRegistrationStorage, SOPInstanceUID="1.2", FrameOfReferenceUID=registered)
    file.RegistrationSequence = items
    return save(file, path)


def test_a_matrix_takes_source_points_into_the_registered_frame(tmp_path, ct):
    mr, pet = write_series(tmp_path / "mr", "MR"), write_series(tmp_path / "pet", "PT")
    frames = [series.files[0].FrameOfReferenceUID for series in (ct, mr, pet)]
    turn, shift = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]), np.eye(4) + 5 * np.eye(4, k=3)
    in_mr, in_ct, in_pet = [1, 2, 3], [3, 1, 3], [-2, 1, 3]
    path = write_rigid(tmp_path / "REG", frames[0], {frames[0]: [np.eye(4)], frames[1]: [turn, shift]})
    assert np.allclose(mmreg.read_transform(path).map_points(in_ct), in_mr)
    assert np.allclose(mmreg.read_transform(path, (ct.read(), mr.read())).map_points(in_ct), in_mr)
    assert np.allclose(mmreg.read_transform(path, (mr.read(), ct.read())).map_points(in_mr), in_ct)
    with pytest.raises(InputError, match="other scans than pet"):
        mmreg.read_transform(path, (ct.read(), pet.read()))
    path = write_rigid(tmp_path / "REG", frames[0], {frames[1]: [turn, shift], frames[2]: [shift]})
    assert np.allclose(mmreg.read_transform(path, (mr.read(), pet.read())).map_points(in_mr), in_pet)
    with pytest.raises(InputError, match="registers 2 scans"):
        mmreg.read_transform(path)


def write_deformable(path):
    """Returns the grid's points, and where PS3.3, C.20.3.1.1 sends them."""
    rng, (row, column) = np.random.default_rng(0), np.reshape(OBLIQUE, (2, 3))
    vectors = (rng.normal(0, 0.3, (3, 4, 5, 3)) + np.array([300, 0, -200])).astype("<f4")
    vectors[0, 0, 0] = np.nan
    k, j, i = np.indices((3, 4, 5))[..., None]
    points = [1, 2, 3] + i * 4 * row + j * 5 * column + k * 6 * np.cross(row, column)
    pre, post = (LinearTransform.rigid(rng.normal(size=3), rng.normal(size=3)) for _ in range(2))
    grid = dataset(ImageOrientationPatient=OBLIQUE, ImagePositionPatient=[1, 2, 3], GridDimensions=[5, 4, 3])
    grid.update({"GridResolution": [4, 5, 6], "VectorGridData": vectors.tobytes()})
    item = dataset(SourceFrameOfReferenceUID="1.4", DeformableRegistrationGridSequence=[grid])
    item.PreDeformationMatrixRegistrationSequence = [matrix_item(pre.matrix)]
    item.PostDeformationMatrixRegistrationSequence = [matrix_item(post.matrix)]
    file = dataset(
        SOPClassUID=uid.DeformableSpatialRegistrationStorage, SOPInstanceUID="1.2", FrameOfReferenceUID="1.3"
    )
    file.DeformableRegistrationSequence = [dataset(SourceFrameOfReferenceUID="1.3"), item]
    save(file, path)
    return points.reshape(-1, 3), post.map_points(pre.map_points(points) + vectors).reshape(-1, 3)


def test_a_deformation_takes_registered_points_to_the_source_and_can_be_inverted(tmp_path):
    points, expected = write_deformable(tmp_path / "REG.dcm")
    transform = mmreg.read_transform(tmp_path / "REG.dcm")
    assert np.allclose(transform.map_points(points[1:]), expected[1:], atol=1e-3)
    assert np.allclose(transform.inverse().map_points(expected[1:]), points[1:], atol=1e-2)
    assert np.isfinite(transform.map_points(points[0])).all()


@pytest.mark.parametrize("undefined_lengths", [False, True])
@pytest.mark.parametrize("kind", ["structures", "segments", "deformation"])
def test_a_file_cut_anywhere_is_refused_or_loses_nothing(tmp_path, ct, kind, undefined_lengths):
    path, image = tmp_path / "object.dcm", ct.read()
    if kind == "structures":
        write_structure_set(path, ct, anatomy()[0])
    else:
        write_segmentation(path, ct) if kind == "segments" else write_deformable(path)
    file = pydicom.dcmread(path)
    for element in file.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    file.save_as(path)

    def contents():
        return (
            mmreg.read_transform(path).map_points(np.ones(3)) if kind == "deformation" else read(path, image)[0].codes
        )

    whole, expected = path.read_bytes(), contents()
    between_items = [found.start() for found in re.finditer(b"\xfe\xff\x00\xe0", whole)][-8:]
    for length in [
        0,
        140,
        200,
        *between_items,
        *np.random.default_rng(0).integers(len(whole), size=25),
        len(whole) - 2,
    ]:
        path.write_bytes(whole[:length])
        try:
            assert np.array_equal(contents(), expected), length
        except InputError as error:
            assert "truncated" in str(error) and "object.dcm" in str(error), length


def test_a_survey_pairs_labels_with_their_series_and_gives_reasons_for_the_rest(tmp_path, ct):
    folder = ct.folder.parent
    mr = write_series(folder / "mr", "MR", FrameOfReferenceUID=ct.files[0].FrameOfReferenceUID)
    write_structure_set(folder / "RS.mr.dcm", mr, anatomy()[0])
    write_structure_set(folder / "RS.lost.dcm", write_series(tmp_path / "elsewhere"), anatomy()[0])
    write_segmentation(folder / "seg.dcm", ct)
    write_deformable(folder / "REG.dcm")
    shutil.copy(folder / "RS.mr.dcm", folder / "copy.dcm")
    (folder / "cut.dcm").write_bytes((folder / "RS.mr.dcm").read_bytes()[:2000])
    (folder / "half.dcm").write_bytes((folder / "seg.dcm").read_bytes()[:-100])
    (folder / "notes.txt").write_text("notes")
    save(dataset(SOPClassUID=uid.RTPlanStorage, SOPInstanceUID="1.2"), folder / "RP.dcm")
    sources = mmreg.list_images(folder)
    contents = survey(folder, sources)
    drawn = {one.path.name: [source.modality for source in one.drawn_on(sources)] for one in contents.labels}
    assert drawn == {"RS.lost.dcm": [], "RS.mr.dcm": ["MR"], "seg.dcm": ["CT"]}
    assert contents.registrations == [folder / "REG.dcm"]
    assert [line.split(";")[0] for line in listed(contents.unopened, folder)] == [
        "RP.dcm: RT Plan, which is not read",
        "copy.dcm: a second copy of the same RT structure set",
        "cut.dcm, half.dcm: it is truncated: it ends in the middle of a value",
        "notes.txt: not DICOM",
    ]
    with pytest.raises(InputError, match=r"holds 2 sets of labels.*RS\.mr\.dcm.*seg\.dcm"):
        read(folder, ct.read())
