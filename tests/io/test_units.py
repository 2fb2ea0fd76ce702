"""Pixel sizes and units as each format spells them, and the sizes that cannot be true."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError

VALUES = np.arange(5 * 6 * 7, dtype=np.uint8).reshape(5, 6, 7)


def nrrd(path, fields, encoding="utf-8"):
    header = f"NRRD0005\ntype: uchar\ndimension: 3\nsizes: 7 6 5\nencoding: raw\n{fields}\n\n"
    path.write_bytes(header.encode(encoding) + VALUES.tobytes())
    return path


def spacing(path, **choice):
    image = mmreg.read_image(path, notify=pytest.fail, **choice)
    return image.grid.spacing_mm if image.calibrated else None


@pytest.mark.parametrize(
    ("unit", "mm"),
    [("microns", 1e-3), ("um", 1e-3), ("µm", 1e-3), ("Micrometres", 1e-3), ("nm", 1e-6), ("cm", 10), ("", 1)],
)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_nrrd_units_scale_the_steps_and_the_origin(tmp_path, unit, mm, encoding):
    placed = "space: LPS\nspace directions: (0,2,0) (3,0,0) (0,0,4)\nspace origin: (1,2,3)\nspace units:"
    image = mmreg.read_image(nrrd(tmp_path / "a.nrrd", placed + f' "{unit}"' * 3, encoding))
    assert np.allclose(image.grid.to_world([1, 1, 1]), np.array([4, 4, 7]) * mm, atol=0)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ('spacings: 2 3 4\nunits: "nm" "nm" "nm"', [4e-6, 3e-6, 2e-6]),
        ("axis mins: 0 0 0\naxis maxs: 14 10 2\ncenters: cell node cell", [0.4, 2, 2]),
        ('spacings: 1 1 1\nunits: "pixel" "pixel" "pixel"', None),
        ("content: no spacing", None),
    ],
)
def test_nrrd_without_directions(tmp_path, fields, expected):
    assert spacing(nrrd(tmp_path / "a.nrrd", fields)) == (pytest.approx(expected) if expected else None)


@pytest.mark.parametrize(
    ("fields", "expected"), [("ElementSpacing = 2 3 4\nDistanceUnits = um\n", [4e-3, 3e-3, 2e-3]), ("", None)]
)
def test_metaimage_units(tmp_path, fields, expected):
    header = f"NDims = 3\nDimSize = 7 6 5\n{fields}ElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header.encode() + VALUES.tobytes())
    assert spacing(tmp_path / "a.mha") == (pytest.approx(expected) if expected else None)


@pytest.mark.parametrize(
    ("about", "expected"),
    [
        ({"unit": "microns", "spacing": 2}, [2e-3, 5e-4, 5e-4]),
        ({"unit": "\\u00B5m"}, [1e-3, 5e-4, 5e-4]),  # ImageJ leaves out a step of 1
        ({"unit": "nm", "zunit": "um", "spacing": 0.02}, [2e-5, 5e-7, 5e-7]),
        ({"unit": "pixel"}, None),
        ({"unit": "inch"}, None),
    ],
)
def test_imagej_units(tmp_path, about, expected):
    tifffile.imwrite(tmp_path / "a.tif", VALUES, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", **about})
    assert spacing(tmp_path / "a.tif") == (pytest.approx(expected) if expected else None)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif", "a.nrrd"])
def test_a_missing_step_between_slices_becomes_that_of_the_pixels_and_the_user_is_told(tmp_path, name):
    if name == "a.nrrd":
        nrrd(tmp_path / name, 'spacings: 0.5 0.5 nan\nunits: "um" "um" ""')
    else:
        about = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        tifffile.imwrite(tmp_path / name, VALUES, metadata=about, resolution=(2e4, 2e4), resolutionunit="centimeter")
    with pytest.warns(UserWarning, match="no step between its slices"):
        assert mmreg.read_image(tmp_path / name).grid.spacing_mm == pytest.approx([5e-4] * 3)


def test_each_image_of_an_ome_tiff_is_offered_with_its_own_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(VALUES[0], metadata={"axes": "YX", "PhysicalSizeX": 9, "PhysicalSizeY": 9})
        sizes = {f"PhysicalSize{axis}{end}": part for axis in "XYZ" for end, part in (("", 300), ("Unit", "nm"))}
        file.write(VALUES, metadata={"axes": "ZYX", **sizes})
    with pytest.raises(InputError, match=r"2 series.*1: 7×6; 2: 7×6×5"):
        mmreg.read_image(tmp_path / "a.ome.tif")
    assert spacing(tmp_path / "a.ome.tif", series=1) == pytest.approx([9e-3] * 2)
    assert spacing(tmp_path / "a.ome.tif", series=2) == pytest.approx([3e-4] * 3)
    with mmreg.io.earlier_rules():
        assert mmreg.read_image(tmp_path / "a.ome.tif").array.shape == (6, 7)


def test_pages_of_different_sizes_are_images_to_choose_from(tmp_path):
    first, second = map(PIL.Image.fromarray, (VALUES[0], VALUES[1, :4]))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second], compression="tiff_lzw")
    assert np.array_equal(mmreg.read_image(tmp_path / "a.tif", series=2).array, VALUES[1, :4])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("dpi", [72, 96, 1200])
def test_print_density_is_no_pixel_size(tmp_path, suffix, dpi):
    PIL.Image.fromarray(VALUES[0]).save(tmp_path / f"a{suffix}", dpi=(dpi, dpi))
    image = mmreg.read_image(tmp_path / f"a{suffix}")
    assert not image.calibrated and np.array_equal(image.affine, Grid.aligned((6, 7)).affine)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("calibrated", [True, False])
def test_a_written_file_says_whether_it_has_a_pixel_size(tmp_path, suffix, calibrated):
    steps = np.array([0.3, 0.2]) if calibrated else 1.0
    mmreg.write_image(
        Image(VALUES[0], Grid.aligned((6, 7), steps).affine, calibrated=calibrated), tmp_path / f"a{suffix}"
    )
    assert spacing(tmp_path / f"a{suffix}") == (pytest.approx(steps) if calibrated else None)
    if suffix != ".jpg":
        assert mmreg.read_labels(tmp_path / f"a{suffix}").calibrated == calibrated


@pytest.mark.parametrize(
    ("steps", "unit", "cause"),
    [
        ([2, 2, 2], "meter", "14 m across.*metres"),
        ([0.1, 0.1, 500], "mm", "different units"),
        ([1000, 1000, 2000], "mm", "in microns"),
    ],
)
def test_impossible_sizes_are_refused_with_their_likely_cause(tmp_path, steps, unit, cause):
    file = nibabel.Nifti1Image(VALUES.T, np.diag([*steps, 1.0]))
    file.header.set_xyzt_units(unit)
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.raises(InputError, match=cause):
        mmreg.read_image(tmp_path / "a.nii")


@pytest.mark.parametrize(
    ("shape", "steps"), [((3, 900, 900), [0.2, 5e-4, 5e-4]), ((5, 6, 528), [25, 25, 25]), ((1, 6, 7), [500, 0.1, 0.1])]
)
def test_sections_of_a_slide_an_atlas_in_microns_and_a_thick_projection_are_possible(tmp_path, shape, steps):
    sitk.WriteImage(Grid.aligned(shape, np.array(steps)).to_sitk(np.zeros(shape, np.uint8)), tmp_path / "a.nrrd")
    assert spacing(tmp_path / "a.nrrd")[-1] == pytest.approx(steps[-1])


@pytest.mark.parametrize("loss", ["no pixel size", "without their unit", "nibabel", None])
@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("read", [mmreg.read_labels, mmreg.io.read_mask])
def test_labels_that_lost_their_scans_position_are_laid_on_it(tmp_path, loss, ndim, read):
    array, notes, path = VALUES if ndim == 3 else VALUES[0], [], tmp_path / "labels.nii"
    file = nibabel.Nifti1Image(array.T, None if loss == "nibabel" else np.diag([2.0, 3, 4, 1]))
    file.header.set_zooms([2, 3, 4][:ndim])
    file.header.set_xyzt_units("micron" if loss == "without their unit" else "mm")
    nibabel.save(file, tmp_path / "scan.nii")
    affine = nibabel.load(tmp_path / "scan.nii").affine + np.eye(4, k=3) * (loss is None)
    if loss == "no pixel size":
        tifffile.imwrite(path := tmp_path / "labels.tif", array)
    else:
        nibabel.save(nibabel.Nifti1Image(array.T, affine), path)
    scan = mmreg.read_image(tmp_path / "scan.nii")
    labels = read(path, notes.append, like=scan)
    assert np.allclose(labels.affine, scan.affine, atol=1e-9) == bool(loss) == bool(notes)
    assert all(loss in note for note in notes)
