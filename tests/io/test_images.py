import gzip
import os
import sys

import nibabel
import numpy as np
import PIL.Image
import psutil
import pytest
import SimpleITK as sitk
import tifffile

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError
from napari_mmreg.io import nifti

VOLUMES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]
RAS_TO_LPS = np.array([-1, -1, 1])


def assert_same(image, expected):
    assert image.array.dtype == expected.array.dtype
    assert np.array_equal(image.array, expected.array)
    assert np.allclose(image.affine, expected.affine, atol=1e-4)


def by_simpleitk(path):
    file = sitk.ReadImage(path)
    return Image(sitk.GetArrayFromImage(file), Grid.from_sitk(file).affine)


def assert_as_nibabel_reads(image, path, volume=...):
    file = nibabel.load(path)
    assert np.array_equal(image.array.T, file.get_fdata()[:, :, :, volume])
    assert np.allclose(
        image.grid.to_world([3, 2, 1]), nibabel.affines.apply_affine(file.affine, [1, 2, 3]) * RAS_TO_LPS
    )


@pytest.mark.parametrize("suffix", VOLUMES)
@pytest.mark.parametrize("ndim", [2, 3])
def test_simpleitk_and_we_read_each_others_files(tmp_path, oblique, suffix, ndim):
    flat = Image(oblique.array[0], [[-1.2, 0.4, 5], [1.6, 0.3, -7], [0, 0, 1]]) if ndim == 2 else oblique
    mmreg.write_image(flat, tmp_path / f"ours é{suffix}")
    sitk.WriteImage(flat.grid.to_sitk(flat.array), tmp_path / f"theirs{suffix}")
    assert_same(by_simpleitk(tmp_path / f"ours é{suffix}"), flat)
    assert_same(mmreg.read_image(tmp_path / f"ours é{suffix}"), flat)
    assert_same(mmreg.read_image(tmp_path / f"theirs{suffix}"), flat)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha"])
def test_shear_survives(tmp_path, oblique, suffix):
    sheared = Image(oblique.array, oblique.affine + np.eye(4, k=-1) * [0.7, 0, 0, 0])
    mmreg.write_image(sheared, tmp_path / f"a{suffix}")
    assert_same(mmreg.read_image(tmp_path / f"a{suffix}"), sheared)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_sheared_sform_beats_the_qform_in_a_scaled_big_endian_file(tmp_path, oblique, kind):
    file = kind(oblique.array, None, kind.header_class(endianness=">"), dtype=">i2")
    file.set_qform(np.diag([2.0, 2, 2, 1]), "scanner")
    file.set_sform(np.array([[1, 0.3, 0, 5], [0, 2, 0.2, 6], [0, 0, 3, 7], [0, 0, 0, 1]]), "aligned")
    file.header.set_slope_inter(0.5, 3)
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.warns(UserWarning, match="two positions"):
        assert_as_nibabel_reads(mmreg.read_image(tmp_path / "a.nii"), tmp_path / "a.nii")


@pytest.mark.parametrize("sform_code", ["scanner", "aligned", "mni"])
@pytest.mark.parametrize("apart_mm", [0, 20])
def test_the_user_is_told_just_when_itk_places_a_nifti_otherwise(tmp_path, oblique, sform_code, apart_mm):
    file, notes = nibabel.Nifti1Image(oblique.array, None), []
    file.set_qform(np.eye(4), "scanner")
    file.set_sform(np.eye(4) + apart_mm * np.eye(4, k=3), sform_code)
    nibabel.save(file, tmp_path / "a.nii")
    image = mmreg.read_image(tmp_path / "a.nii", notify=notes.append)
    assert_as_nibabel_reads(image, tmp_path / "a.nii")
    assert bool(notes) != np.allclose(by_simpleitk(tmp_path / "a.nii").affine, image.affine)


@pytest.mark.parametrize("steps", [(2, 3, 4), (2, 3), (1, 1, 1)])
def test_a_nifti_without_form_codes_lies_where_itk_puts_it(tmp_path, oblique, steps):
    file = nibabel.Nifti1Image(oblique.array if len(steps) == 3 else oblique.array[0], None)
    file.header.set_zooms(steps)
    nibabel.save(file, tmp_path / "a.nii")
    assert_same(image := mmreg.read_image(tmp_path / "a.nii"), by_simpleitk(tmp_path / "a.nii"))
    assert image.calibrated == (steps != (1, 1, 1))


@pytest.mark.parametrize("packed", ["", ".gz"])
@pytest.mark.parametrize("given", [".hdr", ".img"])
def test_a_header_and_its_voxels_open_by_either_name(tmp_path, oblique, packed, given):
    nibabel.save(nibabel.Nifti1Pair(oblique.array, oblique.affine), tmp_path / f"a.hdr{packed}")
    (source,) = mmreg.list_images(path := tmp_path / f"a{given}{packed}")
    assert set(source.files) == set(tmp_path.iterdir())
    assert_as_nibabel_reads(source.read(pytest.fail), path)
    nibabel.save(nibabel.AnalyzeImage(oblique.array, np.eye(4)), path)
    with pytest.warns(UserWarning, match="left and right"):
        assert_as_nibabel_reads(mmreg.read_image(path), path)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
@pytest.mark.parametrize("stated", ["all.raw", "LIST\npart1.raw\npart2.raw", "part%d.raw 1 2 1"])
def test_every_file_that_a_header_names_is_listed(tmp_path, suffix, stated):
    parts = {"all.raw": bytes(range(8))} if "all" in stated else {"part1.raw": b"\0\1\2\3", "part2.raw": b"\4\5\6\7"}
    for name, content in parts.items():
        (tmp_path / name).write_bytes(content)
    start = {
        ".mhd": "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = ",
        ".nhdr": "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\ndata file: ",
    }
    (tmp_path / f"scan{suffix}").write_text(f"{start[suffix]}{stated}\n")
    (source,) = mmreg.list_images(tmp_path / f"scan{suffix}")
    assert set(source.files) == set(tmp_path.iterdir()) and source.read().array.ravel().tolist() == list(range(8))
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"voxels in .*{name} are missing"):
        mmreg.read_image(tmp_path / f"scan{suffix}")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mhd", ".nhdr", ".png", ".tif"])
@pytest.mark.parametrize("name", [b"M\xfcller/scan", b"scans/M\xfcller"])
def test_a_name_that_is_not_utf8_is_written_and_read(tmp_path, suffix, name):
    path, turn = tmp_path / os.fsdecode(name), mmreg.LinearTransform.rigid(0.1)
    image = Image(np.arange(42, dtype=np.uint8).reshape(6, 7), Grid.aligned((6, 7)).affine)
    mmreg.write_image(image, f"{path}{suffix}")
    assert_same(found := mmreg.read_image(f"{path}{suffix}"), image)
    assert found.name.encode().endswith(suffix.encode())
    turn.save(f"{path}.h5")
    assert np.allclose(mmreg.read_transform(f"{path}.h5").matrix, turn.matrix)


@pytest.mark.parametrize("shape", [(1, 6, 7), (5, 1, 7), (5, 6, 1)])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".seg.nrrd"])
def test_what_is_warped_onto_a_single_slice_is_written_over_it(tmp_path, oblique, shape, suffix):
    thin = oblique.with_array(oblique.array[: shape[0], : shape[1], : shape[2]])
    mmreg.write_image(thin, tmp_path / "fixed.nii")
    fixed = mmreg.read_image(tmp_path / "fixed.nii")
    warped = mmreg.resample(Image(fixed.array, fixed.affine), fixed.grid, labels=True)
    (mmreg.write_labels if "seg" in suffix else mmreg.write_image)(warped, tmp_path / f"warped{suffix}")
    assert_same(by_simpleitk(tmp_path / f"warped{suffix}"), thin)


def test_scaled_integers_are_read_in_parts_into_float32(tmp_path, oblique, monkeypatch):
    monkeypatch.setattr(nifti, "_VALUES_PER_READ", 64)
    file = nibabel.Nifti1Image(np.stack([oblique.array, -oblique.array], -1), np.eye(4))
    file.header.set_slope_inter(0.25, -1024)
    nibabel.save(file, tmp_path / "a.nii.gz")
    image = mmreg.read_image(tmp_path / "a.nii.gz", volume=2)
    assert image.array.dtype == np.float32
    assert_as_nibabel_reads(image, tmp_path / "a.nii.gz", 1)


def test_freesurfer_volumes_lie_where_nibabel_puts_them(tmp_path, oblique):
    lia = np.array([[-1.0, 0, 0, 128], [0, 0, 1, -128], [0, -1, 0, 128], [0, 0, 0, 1]])
    nibabel.save(nibabel.MGHImage(oblique.array, lia), tmp_path / "a.mgz")
    image = mmreg.read_image(tmp_path / "a.mgz")
    assert image.array.dtype.isnative
    assert_as_nibabel_reads(image, tmp_path / "a.mgz")


def test_nifti_in_microns_is_read_in_millimetres(tmp_path, oblique):
    file = nibabel.Nifti1Image(oblique.array, np.diag([500.0, 500, 500, 1]))
    file.header.set_xyzt_units("micron")
    nibabel.save(file, tmp_path / "a.nii")
    assert np.allclose(mmreg.read_image(tmp_path / "a.nii").grid.spacing_mm, 0.5)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_the_user_picks_the_volume_of_a_4d_file(tmp_path, oblique, suffix):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(sitk.JoinSeries([oblique.grid.to_sitk(oblique.array + time) for time in range(3)]), path)
    assert [(source.volume, source.shape) for source in mmreg.list_images(path)] == [(n, (5, 6, 7)) for n in (1, 2, 3)]
    for volume in (None, 0, 4):
        with pytest.raises(InputError, match="3 volumes"):
            mmreg.read_image(path, volume=volume)
    assert_same(mmreg.read_image(path, volume=3), oblique.with_array(oblique.array + 2))


@pytest.mark.parametrize("shape", [(1, 6, 7), (5, 1, 7), (5, 6, 1)])
def test_an_axis_of_length_one_is_dropped_and_lengths_are_kept(tmp_path, oblique, shape):
    thin = oblique.with_array(oblique.array[: shape[0], : shape[1], : shape[2]])
    nibabel.save(nibabel.Nifti1Image(thin.array.T[..., None], thin.affine[:, [2, 1, 0, 3]]), tmp_path / "a.nii")
    image = mmreg.read_image(tmp_path / "a.nii")
    assert np.array_equal(image.array, thin.array.squeeze())
    assert np.allclose(image.grid.spacing_mm, np.delete(thin.grid.spacing_mm, shape.index(1)))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".nii.gz", ".nrrd", ".mha"])
def test_rgb_is_2d_colour(tmp_path, suffix):
    ramps = np.dstack([*np.mgrid[:20, :30] * 4, np.full((20, 30), 200)]).astype(np.uint8)
    mmreg.write_image(Image(ramps, Grid.aligned((20, 30), 0.5).affine), tmp_path / f"a{suffix}")
    image = mmreg.read_image(tmp_path / f"a{suffix}")
    assert image.ndim == 2
    assert np.allclose(image.grid.spacing_mm, 0.5, atol=0.01)
    assert np.abs(image.array.astype(int) - ramps).max() <= (6 if suffix == ".jpg" else 0)


@pytest.mark.parametrize(("mode", "shape"), [("L", (8, 9)), ("LA", (8, 9)), ("I;16", (8, 9)), ("RGBA", (8, 9, 4))])
def test_png_modes(tmp_path, mode, shape):
    PIL.Image.new(mode, (9, 8), 7).save(tmp_path / "A.PNG")
    image = mmreg.read_image(tmp_path / "A.PNG")
    assert (image.array.shape, image.array.flat[0]) == (shape, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZCYX", "spacing": 3, "unit": "um"}},
        {"ome": True, "metadata": {"axes": "ZCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}},
    ],
)
def test_microscope_tiffs_keep_their_voxel_size_and_channels(tmp_path, options):
    stack = np.random.default_rng(0).integers(0, 999, (5, 2, 6, 7)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    image = mmreg.read_image(tmp_path / "a.tif", volume=2)
    assert np.array_equal(image.array, stack[:, 1])
    assert np.allclose(image.grid.spacing_mm, [3e-3, 0.25e-3, 0.5e-3])


@pytest.mark.parametrize("dtype", [float, np.int64, bool])
def test_arrays_that_python_saved_as_tiff_come_back_with_simpleitks_spacing(tmp_path, oblique, dtype):
    array, options = (
        (oblique.array[0] % 3).astype(dtype),
        {"resolution": (20_000, 40_000), "resolutionunit": "centimeter"},
    )
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    tifffile.imwrite(tmp_path / "bytes.tif", array.astype(np.uint8), **options)
    assert_same(mmreg.read_image(tmp_path / "a.tif"), by_simpleitk(tmp_path / "bytes.tif").with_array(array))


def test_a_tiffs_fourth_axis_is_no_part_of_its_depth_and_its_colour_planes_keep_their_bits(tmp_path, oblique):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([oblique.array, -oblique.array]))
    assert np.array_equal(mmreg.read_image(tmp_path / "a.tif", volume=2).array, -oblique.array)
    planes = oblique.array[:3].astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert np.array_equal(mmreg.read_image(tmp_path / "a.tif").array, np.dstack(planes))


def test_an_imagej_stack_with_unnamed_slices_and_lzw_is_a_volume(tmp_path, oblique):
    first, *others = map(PIL.Image.fromarray, stack := oblique.array.astype(np.uint8))
    about = "ImageJ=1.54\nimages=5\nspacing=3\n"
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="tiff_lzw", description=about)
    assert_same(mmreg.read_image(tmp_path / "a.tif"), Image(stack, Grid.aligned(stack.shape, [3, 1, 1]).affine))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_name_in_capitals_is_read(tmp_path, oblique, suffix):
    mmreg.write_image(oblique, tmp_path / f"a{suffix}")
    assert_same(mmreg.read_image((tmp_path / f"a{suffix}").rename(tmp_path / f"B{suffix.upper()}")), oblique)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_pyramid_is_its_finest_level(tmp_path, compression):
    colours = np.random.default_rng(0).integers(0, 256, (256, 320, 3), np.uint8)
    first, *others = (PIL.Image.fromarray(colours[::step, ::step]) for step in (1, 2, 4))
    about = "Scanner|AppMag = 20|MPP = 0.499"
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression=compression, description=about)
    image = mmreg.list_images(tmp_path / "a.tif")[0].read()
    assert np.array_equal(image.array, colours) and np.allclose(image.grid.spacing_mm, 0.000499)


def test_no_page_or_sample_of_a_tiff_is_lost(tmp_path, oblique):
    for plane in oblique.array:
        tifffile.imwrite(tmp_path / "appended.tif", plane.astype(float), append=True)
    assert np.array_equal(
        [source.read().array for source in mmreg.list_images(tmp_path / "appended.tif")], oblique.array
    )
    pair = np.dstack(oblique.array[:2]).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pair, photometric="minisblack", planarconfig="contig", extrasamples=[2])
    assert np.array_equal(mmreg.read_image(tmp_path / "a.tif", volume=1).array, pair[..., 0])


def test_a_tiff_with_a_palette_gives_its_indices_as_labels(tmp_path, oblique):
    (picture := PIL.Image.fromarray(ids := (oblique.array[0] % 3).astype(np.uint8))).putpalette(range(9))
    picture.save(tmp_path / "a.tif")
    assert np.array_equal(mmreg.read_labels(tmp_path / "a.tif").array, ids)


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "PNG"), ("a.png", "JPEG")])
def test_a_picture_that_is_named_for_the_other_format_is_read(tmp_path, name, kind):
    PIL.Image.new("L", (9, 8), 7).save(tmp_path / name, kind)
    assert np.array_equal(mmreg.read_image(tmp_path / name).array, np.full((8, 9), 7))


def test_a_plain_tiff_stack_is_a_volume(tmp_path):
    stack = Image(np.random.default_rng(0).random((5, 6, 7), np.float32), Grid.aligned((5, 6, 7)).affine)
    mmreg.write_image(stack, tmp_path / "a.tiff")
    assert_same(mmreg.read_image(tmp_path / "a.tiff"), stack)


def test_what_a_format_would_lose_is_refused_and_the_earlier_file_stays(tmp_path, oblique):
    hounsfield = Image(oblique.array[0], Grid.aligned((6, 7)).affine)
    for image, name in [(oblique, "a.tif"), (oblique, "a.png"), (hounsfield, "a.png"), (oblique, "a.MHA")]:
        (tmp_path / name).write_text("earlier")
        with pytest.raises(InputError, match=r"\.nii\.gz"):
            mmreg.write_image(image, tmp_path / name)
        assert (tmp_path / name).read_text() == "earlier"


def test_a_failure_while_writing_keeps_the_earlier_file(tmp_path, oblique, monkeypatch):
    def fill_the_disk(image, path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    mmreg.write_image(oblique, tmp_path / "a.nii")
    monkeypatch.setattr(nifti, "write", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        mmreg.write_image(oblique, tmp_path / "a.nii")
    assert [file.name for file in tmp_path.iterdir()] == ["a.nii"]
    assert_same(mmreg.read_image(tmp_path / "a.nii"), oblique)


@pytest.mark.parametrize("suffix", [*VOLUMES, ".mgz", ".png", ".jpg", ".tif", ".plain.mha", ".plain.nrrd"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.95])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix, kept):
    shape = (90, 90) if suffix in (".png", ".jpg") else (20, 20, 20)
    image = Image(np.random.default_rng(0).integers(0, 255, shape).astype(np.uint8), Grid.aligned(shape).affine)
    path = tmp_path / f"scan{suffix}"
    if "plain" in suffix:
        sitk.WriteImage(image.grid.to_sitk(image.array), path)
    else:
        mmreg.write_image(image, path)
    voxels = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    voxels.write_bytes(voxels.read_bytes()[: int(kept * voxels.stat().st_size)])
    with pytest.raises(InputError, match=r"scan\..* is truncated[^\n]*$"):
        mmreg.read_image(path)


def test_a_changed_byte_in_a_compressed_nifti_is_refused(tmp_path, oblique):
    mmreg.write_image(oblique, tmp_path / "a.nii")
    packed = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), compresslevel=0))
    packed[-20] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="damaged"):
        mmreg.read_image(tmp_path / "a.nii.gz")


def test_a_header_that_claims_too_much_gives_the_size_and_the_limit(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(99))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: raw\n\n0000"
    )
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n0"
    )
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"9000×9000×9000 .* limit is 1,073,741,824"):
            mmreg.read_image(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_gigabytes_that_a_file_lacks_or_memory_cannot_hold_are_refused_under_a_memory_cap(tmp_path):
    import resource

    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(99)))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 1000 1000 1000\nendian: little\nencoding: gzip\n\n0000"
    )
    (tmp_path / "whole.nii").write_bytes(header.binaryblock)
    os.truncate(tmp_path / "whole.nii", 2**32)  # with a hole, which takes no room
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, limits[1]))
    try:
        for path in tmp_path.iterdir():
            with pytest.raises(InputError, match="more memory" if path.stem == "whole" else "promises 4,000,000"):
                mmreg.read_image(path)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_paths_that_hold_no_image_say_so(tmp_path):
    (tmp_path / "notes.doc").write_text("no image")
    nibabel.save(nibabel.Nifti1Image(np.ones((3, 3, 3), np.complex64), np.eye(4)), tmp_path / "phase.nii")
    for name, cause in [
        ("a.nii", "not exist"),
        ("", "no DICOM images"),
        ("notes.doc", "known format"),
        ("phase.nii", "complex"),
    ]:
        with pytest.raises(InputError, match=cause):
            mmreg.read_image(tmp_path / name)
