import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg
from napari_mmreg import Image, InputError, Labels

NAMES, COLOURS = {1: "foie é", 300: "a:=b \\ <c>"}, {1: (1.0, 0.5, 0.0), 300: (0.0, 0.25, 1.0)}


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".nrrd"])
@pytest.mark.parametrize("ndim", [2, 3])
def test_names_and_colours_survive_warping_and_saving(tmp_path, oblique, suffix, ndim):
    ids = np.array([0, 1, 300], np.uint16)[oblique.array % 3]
    placed = (ids, oblique.affine) if ndim == 3 else (ids[0], [[0, 2, 5], [3, 0, 6], [0, 0, 1]])
    labels = Labels(*placed, names=NAMES, colours=COLOURS)
    mmreg.write_labels(mmreg.resample(labels, labels.grid, labels=True), tmp_path / f"a{suffix}")
    found = mmreg.read_labels(tmp_path / f"a{suffix}")
    assert (found.names, found.colours, found.array.dtype) == (NAMES, COLOURS, np.uint16)
    assert np.array_equal(found.array, labels.array) and np.allclose(found.affine, labels.affine, atol=1e-4)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"a{suffix}")).squeeze(), labels.array)


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd", ".nrrd"])
def test_labels_stay_marked_as_predicted(tmp_path, suffix):
    mmreg.write_labels(Labels(np.eye(4, dtype=np.uint8), np.eye(3), predicted=True), tmp_path / f"a{suffix}")
    assert mmreg.read_labels(tmp_path / f"a{suffix}").predicted


def write_as_slicer(path, layers, segments, space="left-posterior-superior"):
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 4",
        f"space: {space}",
        f"sizes: {len(layers)} 4 3 2",
        "space directions: none (2,0,0) (0,2,0) (0,0,5)",
        "kinds: list domain domain domain",
        "encoding: raw",
        "space origin: (10,20,30)",
    ]
    for n, fields in enumerate(segments):
        lines += [f"Segment{n}_{key}:={value}" for key, value in {"ID": f"S{n}", "Color": "1 0 0", **fields}.items()]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + np.stack(layers, axis=-1).astype(np.uint8).tobytes())


def test_no_overlapping_segment_is_lost(tmp_path):
    x = np.indices((2, 3, 4))[2]
    segments = [
        {"Name": "rib", "Layer": 0, "LabelValue": 1},
        {"Name": "lung", "Layer": 0, "LabelValue": 2},
        {"Name": "sphere", "Layer": 1, "LabelValue": 1},
    ]
    write_as_slicer(tmp_path / "a.seg.nrrd", [x % 3, x >= 2], segments)
    mmreg.write_labels(mmreg.read_label_layers(tmp_path / "a.seg.nrrd"), tmp_path / "b.seg.nrrd")
    first, second = mmreg.read_label_layers(tmp_path / "b.seg.nrrd")
    assert (first.names, second.names, second.colours) == ({1: "rib", 2: "lung"}, {3: "sphere"}, {3: (1, 0, 0)})
    assert np.array_equal(first.array, x % 3) and np.array_equal(second.array, 3 * (x >= 2))
    assert b"kinds: list domain" in (tmp_path / "b.seg.nrrd").read_bytes()
    whole = mmreg.read_labels(tmp_path / "a.seg.nrrd")
    assert np.array_equal(whole.mask(2), x == 2) and np.array_equal(whole.mask(3), x >= 2)
    with pytest.raises(InputError, match=r"\.seg\.nrrd"):
        mmreg.write_labels([first, second], tmp_path / "c.nii.gz")


def test_an_older_ras_file_with_a_layer_for_each_segment_is_one_label_map(tmp_path):
    x = np.indices((2, 3, 4))[2]
    write_as_slicer(
        tmp_path / "a.seg.nrrd", [x == 1, x == 2, x == 3], [{"Name": n} for n in "abc"], "right-anterior-superior"
    )
    labels = mmreg.read_labels(tmp_path / "a.seg.nrrd")
    assert np.array_equal(labels.array, x) and labels.names == {1: "a", 2: "b", 3: "c"}
    assert np.allclose(labels.grid.to_world([0, 0, 1]), [-12, -20, 30])


def test_floats_open_as_labels_unless_they_are_fractions(tmp_path, oblique):
    ids = oblique.array % 4
    mmreg.write_image(oblique.with_array(np.where(ids, ids + 1e-4, np.nan)), tmp_path / "a.nii")
    found = mmreg.read_labels(tmp_path / "a.nii").array
    assert found.dtype == np.uint8 and np.array_equal(found, ids)
    mmreg.write_image(oblique.with_array(ids / 4), tmp_path / "a.nii")
    with pytest.raises(InputError, match="fractions"):
        mmreg.read_labels(tmp_path / "a.nii")


def test_a_palette_png_gives_its_indices_and_jpeg_is_never_written(tmp_path):
    ids = np.arange(12, dtype=np.uint8).reshape(3, 4) % 3
    picture = PIL.Image.fromarray(ids)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "a.png")
    labels = mmreg.read_labels(tmp_path / "a.png")
    assert np.array_equal(labels.array, ids)
    with pytest.raises(InputError, match="no format"):
        mmreg.write_labels(Image(ids, labels.affine), tmp_path / "a.jpg")
