import numpy as np
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg


def test_a_saved_transform_gives_the_runs_image_again(command, true_run, phantom_files, tmp_path):
    command(
        "apply",
        true_run / "transform.h5",
        phantom_files["moving"],
        "-o",
        tmp_path / "a.nrrd",
        like=phantom_files["fixed"],
    )
    command("apply", true_run, phantom_files["moving"], "-o", tmp_path / "b.nii")
    for name in ("a.nrrd", "b.nii"):
        assert np.allclose(
            mmreg.read_image(tmp_path / name).array, mmreg.read_image(true_run / "warped.nii.gz").array, atol=0.1
        )


@pytest.mark.parametrize(("flags", "kept"), [([], True), (["--labels"], True), (["--image"], False)])
def test_plain_label_maps_keep_their_ids_and_dtype(command, true_run, phantom_2d, tmp_path, flags, kept):
    ids = phantom_2d.moving_labels.array.astype(np.int16) * 100
    mmreg.write_image(phantom_2d.moving.with_array(ids), tmp_path / "ids.nii")
    told = command("apply", true_run, tmp_path / "ids.nii", "-o", tmp_path / "a.nii", *flags).err
    assert ("ids were kept" in told, "interpolated as an image" in told) == (not flags, not kept)
    warped = mmreg.read_image(tmp_path / "a.nii").array
    assert (warped.dtype == np.int16 and set(np.unique(warped)) == set(np.unique(ids))) == kept


def test_a_scan_of_whole_numbers_is_interpolated(command, true_run, phantom_2d, tmp_path):
    mmreg.write_image(
        phantom_2d.moving.with_array((phantom_2d.moving.array / 8).astype(np.uint8)), tmp_path / "scan.nii"
    )
    command("apply", true_run, tmp_path / "scan.nii", "-o", tmp_path / "a.nii")
    assert np.any(mmreg.read_image(tmp_path / "a.nii").array % 1)


def test_the_inverse_brings_named_labels_to_the_moving_image(command, true_run, phantom_files, phantom_2d, tmp_path):
    command("apply", true_run, phantom_files["fixed_labels"], "--inverse", "-o", tmp_path / "a.seg.nrrd")
    labels, truth = mmreg.read_labels(tmp_path / "a.seg.nrrd"), phantom_2d.moving_labels.array
    assert labels.names[1] == "liver" and np.mean((labels.array == truth)[truth > 0]) > 0.9


@pytest.mark.parametrize(("start", "end", "flags"), [("moving", "fixed", []), ("fixed", "moving", ["--inverse"])])
def test_points_land_where_the_image_content_lands(command, true_run, phantom_files, tmp_path, start, end, flags):
    command("apply", true_run, phantom_files[f"{start}_points"], "-o", tmp_path / "a.mrk.json", *flags)
    expected = mmreg.read_points(phantom_files[f"{end}_points"]).positions
    assert np.allclose(mmreg.read_points(tmp_path / "a.mrk.json", ndim=2).positions, expected, atol=0.01)


def test_an_input_is_never_replaced_and_a_missing_grid_is_named(command, true_run, phantom_files, tmp_path):
    moving = phantom_files["moving"]
    assert "is an input" in command("apply", true_run, moving, "-o", moving).err
    assert "is a folder" in command("apply", true_run, moving, "-o", tmp_path).err
    assert "is a file" in command("apply", true_run, moving, "-o", moving / "a.nii").err
    assert "--like" in command("apply", true_run / "transform.h5", moving, "-o", tmp_path / "a.nii").err


def test_a_4d_file_needs_no_choice_to_give_a_grid_and_the_option_is_named_where_it_does(command, tmp_path):
    series, still = tmp_path / "series.nii", tmp_path / "still.tfm"
    sitk.WriteImage(sitk.GetImageFromArray(np.ones((2, 3, 4, 5), np.float32), isVector=False), series)
    mmreg.LinearTransform.identity(3).save(still)
    assert command("apply", still, series, "-o", tmp_path / "a.nii", like=series, volume=2).code == 0
    assert "with --volume (1 to 2)" in command("apply", still, series, "-o", tmp_path / "a.nii", like=series).err
    assert "with --fixed-volume" in command("register", series, series, "-o", tmp_path).err
    assert "has no series 2" in command("register", series, series, "-o", tmp_path, fixed_series=2).err
    mmreg.LinearTransform.identity(2).save(still)
    assert "transform is 2D" in command("export", still, "-o", tmp_path / "a.nii", like=series).err


def test_no_file_that_a_run_depends_on_is_replaced(command, true_run, phantom_files):
    assert "is an input" in command("apply", true_run, phantom_files["moving"], "-o", phantom_files["fixed"]).err
    assert "is an input" in command("export", true_run, "--inverse", "-o", true_run / "transform.h5").err
    assert "is an input" in command("evaluate", true_run, "-o", true_run / "run.json").err


@pytest.mark.parametrize("name", ["back.h5", "back.nii.gz"])
def test_an_exported_inverse_maps_moving_points_to_fixed_ones_in_simpleitk(
    command, true_run, phantom_files, tmp_path, name
):
    path = tmp_path / name
    assert command("export", true_run, "--inverse", "-o", path).code == 0
    back = (
        sitk.ReadTransform(path)
        if name.endswith("h5")
        else sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
    )
    fixed, moving = (mmreg.read_points(phantom_files[f"{side}_points"]).positions for side in ("fixed", "moving"))
    assert np.abs([back.TransformPoint(point) for point in moving.tolist()] - fixed).max() < 0.27


def test_voxel_indices_are_placed_by_the_run_and_keep_their_columns(
    command, true_run, phantom_files, phantom_2d, tmp_path
):
    (tmp_path / "a.csv").write_text("i,j,Peak\n70,40,-3.5\n")
    expected = phantom_2d.transform.inverse().map_points(phantom_2d.moving.grid.to_world([[40, 70]]))
    for transform, options in ((true_run, {}), (true_run / "transform.h5", {"on": phantom_files["moving"]})):
        assert command("apply", transform, tmp_path / "a.csv", "-o", tmp_path / "b.csv", **options).code == 0
        found = mmreg.read_points(tmp_path / "b.csv")
        assert np.allclose(found.positions, expected, atol=0.01) and found.columns == (("Peak", ("-3.5",)),)
