import re

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg
from napari_mmreg import Grid, InputError


def foreign(kind, grid):
    rng = np.random.default_rng(0)
    if kind == "euler":
        return sitk.Euler3DTransform((5, -6, 7), 0.1, 0.2, -0.3, (1, 2, 3))
    if kind == "similarity 2D":
        return sitk.Similarity2DTransform(1.2, 0.3, (4, 5), (10, 20))
    if kind == "spline":
        spline = sitk.BSplineTransformInitializer(grid.to_sitk(np.zeros(grid.shape)), [2, 3, 2])
        spline.SetParameters(rng.normal(0, 0.3, spline.GetNumberOfParameters()).tolist())
        return spline
    if kind == "field":
        return sitk.DisplacementFieldTransform(grid.to_sitk(rng.normal(0, 0.3, (*grid.shape, 3))))
    return sitk.CompositeTransform([foreign(part, grid) for part in ("euler", "field", "spline")])


def assert_maps_alike(ours, theirs, grid):
    points = grid.to_world(np.random.default_rng(1).uniform(-1, grid.shape, (200, grid.ndim)))[:, : ours.ndim]
    assert np.allclose(ours.map_points(points), [theirs.TransformPoint(point) for point in points.tolist()], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        ("euler", ".tfm"),
        ("euler", ".mat"),
        ("similarity 2D", ".mat"),
        ("spline", ".txt"),
        ("field", ".h5"),
        ("all", ".h5"),
    ],
)
def test_foreign_transforms_map_points_as_simpleitk_does(tmp_path, oblique, kind, suffix):
    sitk.WriteTransform(foreign(kind, oblique.grid), tmp_path / f"a{suffix}")
    assert_maps_alike(mmreg.read_transform(tmp_path / f"a{suffix}"), foreign(kind, oblique.grid), oblique.grid)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_foreign_fields_map_points_as_simpleitk_does(tmp_path, oblique, suffix):
    field = foreign("field", oblique.grid)
    sitk.WriteImage(field.GetDisplacementField(), tmp_path / f"a{suffix}")
    assert_maps_alike(mmreg.read_transform(tmp_path / f"a{suffix}"), field, oblique.grid)


def test_a_nifti_field_of_ras_displacements_is_read_as_simpleitk_does(tmp_path, oblique):
    mmreg.write_transform(mmreg.LinearTransform.rigid(np.ones(3) / 9), tmp_path / "a.nii.gz", oblique.grid)
    file = nibabel.load(tmp_path / "a.nii.gz")
    file.header.set_intent("displacement vector")
    nibabel.save(file, tmp_path / "b.nii")
    theirs = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "b.nii", sitk.sitkVectorFloat64))
    assert_maps_alike(mmreg.read_transform(tmp_path / "b.nii"), theirs, oblique.grid)


@pytest.mark.parametrize("name", ["phantom_2d", "phantom_3d"])
@pytest.mark.parametrize("suffix", [".h5", ".nii.gz", ".nrrd"])
@pytest.mark.parametrize("inverse", [False, True])
def test_simpleitk_and_we_apply_an_export_to_give_our_image(tmp_path, request, name, suffix, inverse):
    case, path = request.getfixturevalue(name), tmp_path / f"a{suffix}"
    transform = case.transform
    transform, image, grid = (
        (transform.inverse(), case.aligned, case.moving.grid) if inverse else (transform, case.moving, case.fixed.grid)
    )
    ours = mmreg.resample(image, grid, transform).array
    mmreg.write_transform(transform, path, grid)
    theirs = (
        sitk.ReadTransform(path)
        if suffix == ".h5"
        else sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
    )
    again = sitk.GetArrayFromImage(sitk.Resample(image.grid.to_sitk(image.array), grid.to_sitk(ours), theirs))
    assert np.abs(again - ours).mean() < 0.05  # signals reach 1000
    assert np.abs(mmreg.resample(image, grid, mmreg.read_transform(path)).array - again).mean() < 0.05


@pytest.mark.parametrize(("pixel_mm", "shape"), [(0.5, (151, 151)), (10.0, (15, 15))])
def test_a_large_inverse_is_stored_more_coarsely_only_if_that_changes_nothing(
    tmp_path, phantom_2d, monkeypatch, pixel_mm, shape
):
    monkeypatch.setattr("napari_mmreg.io.transforms._EXACT_VOXELS", 0)
    monkeypatch.setattr("napari_mmreg.io.transforms._TOLERANCE_VOXELS", 0.02)
    grid, inverse = Grid.aligned([int(150 / pixel_mm)] * 2, pixel_mm, -75.0), phantom_2d.transform.inverse()
    mmreg.write_transform(inverse, tmp_path / "a.h5", grid)
    stored = mmreg.read_transform(tmp_path / "a.h5")
    assert stored.parts[0].vectors_mm.grid.shape == shape
    assert np.abs(stored.displacements(grid) - inverse.displacements(grid)).max() < 0.02 * pixel_mm


def test_a_field_for_a_sheared_grid_opens_in_simpleitk(tmp_path):
    tilted = Grid((4, 5, 6), np.array([[0, 0, 1, 0], [0, 0.96, 0, 0], [2, -0.28, 0, 0], [0, 0, 0, 1]]))
    turn = mmreg.LinearTransform.rigid(np.ones(3) / 9)
    mmreg.write_transform(turn, tmp_path / "a.nii.gz", tilted)
    theirs = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "a.nii.gz", sitk.sitkVectorFloat64))
    assert np.allclose(
        [theirs.TransformPoint(p) for p in tilted.corners().tolist()], turn.map_points(tilted.corners()), atol=1e-4
    )


def test_a_text_transform_is_read_as_an_editor_saved_it_and_never_in_part(tmp_path):
    (turn := mmreg.LinearTransform.rigid(np.ones(3) / 9, 4.0)).save(tmp_path / "a.tfm")
    text = (tmp_path / "a.tfm").read_text()
    (tmp_path / "B.TFM").write_text(text, encoding="utf-8-sig", newline="\r")
    assert np.allclose(mmreg.read_transform(tmp_path / "B.TFM").matrix, turn.matrix)
    (tmp_path / "a.tfm").write_text(text + text)
    with pytest.raises(InputError, match="2 transforms, but not as a composite"):
        mmreg.read_transform(tmp_path / "a.tfm")


@pytest.mark.parametrize("kind", ["spline", "field", "all"])
def test_a_lattice_with_numbers_missing_or_decimal_commas_is_refused(tmp_path, oblique, kind):
    sitk.WriteTransform(foreign(kind, oblique.grid), path := tmp_path / "a.tfm")
    assert_maps_alike(mmreg.read_transform(path), foreign(kind, oblique.grid), oblique.grid)
    text = path.read_text()
    for edited in (re.sub(r" \S+\nFixed", "\nFixed", text), text.replace(".", ",")):
        path.write_text(edited)
        with pytest.raises(InputError, match="lacks some numbers"):
            mmreg.read_transform(path)


def test_what_is_no_itk_transform_is_refused(tmp_path, oblique, phantom_2d):
    mmreg.write_image(oblique, tmp_path / "image.nrrd")
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 4, 3)), np.eye(4)), tmp_path / "fsl.nii")
    for name in ("cut.h5", "cut.tfm"):
        phantom_2d.transform.save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:3000])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=path.name):
            mmreg.read_transform(path)
    with pytest.raises(InputError, match="needs a grid"):
        mmreg.write_transform(phantom_2d.transform, tmp_path / "a.nii")
