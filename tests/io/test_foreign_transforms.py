"""Transforms in the conventions of SPM, NiftyReg, 3D Slicer, FreeSurfer, FSL and greedy."""

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import napari_mmreg as mmreg
from napari_mmreg import Grid, Image, InputError, LinearTransform

FLIP = np.diag([-1.0, -1, 1, 1])
TRUTH = LinearTransform.rigid(np.array([0.1, -0.05, 0.2]), np.array([1.0, -2, 0.5]))
GRID = Grid.aligned((8, 9, 10), np.array([3.0, -2, 2]), np.array([-9.0, 8, -10]))
INNER = GRID[2:-2, 2:-2, 2:-2].points()


def in_ras(grid):
    return FLIP @ grid.affine[:, [2, 1, 0, 3]]


def save_field(path, vectors, **fields):
    file = nibabel.Nifti1Image(np.float32(vectors).transpose(2, 1, 0, 3)[:, :, :, None], in_ras(GRID))
    for key, value in fields.items():
        file.header[key] = value
    nibabel.save(file, path)
    return path


def assert_true(transform, points=INNER):
    assert np.allclose(transform.map_points(points), TRUTH.map_points(points), atol=2e-3)


@pytest.mark.parametrize(
    ("positions", "fields"),
    [
        (True, {"descrip": "Deformation"}),
        (True, {"intent_code": 1007, "intent_name": "Mapping"}),
        (True, {}),
        (True, {"intent_code": 1007, "intent_name": "NREG_TRANS", "intent_p1": 0}),
        (False, {"intent_code": 1007, "intent_name": "NREG_TRANS", "intent_p1": 1}),
        (True, {"intent_code": 1007, "intent_name": "NREG_TRANS", "intent_p1": 2}),
    ],
    ids=["SPM", "SPM's utility", "unnamed", "NiftyReg's positions", "NiftyReg's vectors", "NiftyReg's lattice"],
)
def test_fields_in_ras(tmp_path, positions, fields):
    values = TRUTH.map_points(GRID.points()) if positions else TRUTH.displacements(GRID)
    found = mmreg.read_transform(save_field(tmp_path / "a.nii", values * [-1, -1, 1], **fields))
    assert_true(found, GRID[1:-1, 1:-1, 1:-1].points())


@pytest.mark.parametrize("fields", [{}, {"descrip": "deformation"}])
def test_unnamed_displacements_stay_itks(tmp_path, fields):
    assert_true(mmreg.read_transform(save_field(tmp_path / "a.nii", TRUTH.displacements(GRID), **fields)))


def test_spms_gaps_are_filled_and_velocities_are_refused(tmp_path):
    values = TRUTH.map_points(GRID.points()) * [-1, -1, 1]
    values[0] = np.nan
    assert_true(mmreg.read_transform(save_field(tmp_path / "iy.nii", values, descrip="Inverse Deformation")))
    for fields in ({"intent_name": "NREG_TRANS", "intent_p1": 5}, {"descrip": "Flow Field"}):
        with pytest.raises(InputError, match="velocities"):
            mmreg.read_transform(save_field(tmp_path / "u.nii", values, **fields))


@pytest.mark.parametrize(
    ("fields", "space", "frame"),
    [
        ("space: LPS\ndisplacement field type:=modeling", np.eye(3), np.eye(3)),
        ("space: right-anterior-superior", FLIP[:3, :3], np.eye(3)),
        ("space: RAS\nmeasurement frame: (0,1,0) (0,0,1) (1,0,0)", FLIP[:3, :3], np.roll(np.eye(3), 1, axis=0)),
        ('space: LPS\nspace units: "cm" "cm" "cm"', np.eye(3) / 10, np.eye(3)),
    ],
    ids=["modeling", "RAS", "measurement frame", "centimetres"],
)
def test_nrrd_fields_have_a_direction_a_frame_and_a_unit(tmp_path, fields, space, frame):
    stored = TRUTH.inverse() if "modeling" in fields else TRUTH
    *steps, origin = (f"({','.join(map(str, space @ column))})" for column in GRID.affine[:3, [2, 1, 0, 3]].T)
    header = (
        "NRRD0005\ntype: float\ndimension: 4\nsizes: 3 10 9 8\nendian: little\nencoding: raw\n"
        f"kinds: vector domain domain domain\n{fields}\nspace directions: none {' '.join(steps)}\n"
        f"space origin: {origin}\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + (stored.displacements(GRID) @ space @ frame).astype("<f4").data)
    assert_true(mmreg.read_transform(tmp_path / "a.nrrd"), GRID[3:-3, 3:-3, 3:-3].points())


@pytest.mark.parametrize("suffix", [".h5", ".tfm"])
def test_slicers_inverse_kinds_are_inverted(tmp_path, suffix):
    shift, path = LinearTransform.rigid(np.zeros(3), np.array([0.5, 0, 0])), tmp_path / f"a{suffix}"
    backwards = TRUTH.then(shift.inverse()).inverse()
    mmreg.FieldTransform(Image(backwards.displacements(GRID), GRID.affine)).then(shift).save(path)
    if suffix == ".tfm":
        path.write_text(path.read_text().replace(": Displacement", ": InverseDisplacement"))
    else:
        with h5py.File(path, "r+") as file:
            file["TransformGroup/2/TransformType"][0] = "InverseDisplacementFieldTransform_double_3_3"
    assert_true(mmreg.read_transform(path), GRID[3:-3, 3:-3, 3:-3].points())


@pytest.mark.parametrize("kind", ["MatrixOffsetTransformBase_double", "MatrixOffsetTransformBase_float"])
def test_linear_kinds_that_simpleitk_has_no_class_for(tmp_path, kind):
    sitk.WriteTransform(TRUTH.to_sitk(), path := tmp_path / "a.txt")
    path.write_text(path.read_text().replace("AffineTransform_double", kind))
    assert_true(mmreg.read_transform(path))


def rows(matrix, after=" "):
    return "".join("".join(f"{number:.9f}{after}" for number in row) + "\n" for row in matrix)


@pytest.mark.parametrize("kind", [0, 1], ids=["between voxels", "between RAS points"])
def test_freesurfers_matrix_goes_from_the_moving_image_to_the_fixed_one(tmp_path, oblique, kind):
    def volume(grid):
        affine, sizes = in_ras(grid)[:3], grid.spacing_mm[::-1]
        values = [grid.shape[::-1], sizes, *(affine[:, :3] / sizes).T, affine @ [*np.divide(grid.shape[::-1], 2), 1]]
        keys = ("volume", "voxelsize", "xras", "yras", "zras", "cras")
        lines = (f"{key} = {' '.join(map(str, value))}\n" for key, value in zip(keys, values, strict=True))
        return f"volume info\nvalid = 1\nfilename = a.mgz\n{''.join(lines)}"

    matrix = FLIP @ TRUTH.inverse().matrix @ FLIP
    matrix = matrix if kind else np.linalg.inv(in_ras(GRID)) @ matrix @ in_ras(oblique.grid)
    start = f"# a comment\ntype = {kind}\nnxforms = 1\nmean = 0 0 0\nsigma = 1\n1 4 4\n"
    (tmp_path / "a.lta").write_text(f"{start}{rows(matrix)}src {volume(oblique.grid)}dst {volume(GRID)}")
    assert_true(mmreg.read_transform(tmp_path / "a.lta"))


@pytest.mark.parametrize("name", ["a.mat", "a.txt", "a.fsl", "flirted"])
def test_fsls_matrix_is_between_scaled_voxels_with_x_running_to_the_left(tmp_path, oblique, name):
    def scaled_voxels(grid):
        matrix = np.diag([*grid.spacing_mm[::-1], 1])
        if np.linalg.det(in_ras(grid)) > 0:
            matrix[0] = -matrix[0, 0], 0, 0, matrix[0, 0] * (grid.shape[2] - 1)
        return matrix @ np.linalg.inv(grid.affine[:, [2, 1, 0, 3]])

    fixed = Image(np.zeros(GRID.shape), GRID[:, :, ::-1].affine)
    matrix = scaled_voxels(fixed.grid) @ TRUTH.inverse().matrix @ np.linalg.inv(scaled_voxels(oblique.grid))
    (tmp_path / name).write_text(rows(matrix, "  "))
    assert_true(mmreg.read_transform(tmp_path / name, (fixed, oblique)))
    with pytest.raises(InputError, match="without both of its images"):
        mmreg.read_transform(tmp_path / name)


@pytest.mark.parametrize("name", ["greedy.mat", "niftyreg.txt"])
def test_another_bare_matrix_is_not_taken_for_fsls(tmp_path, oblique, name):
    (tmp_path / name).write_text(rows(FLIP @ TRUTH.matrix @ FLIP))
    with pytest.raises(InputError, match=r"\.fsl if.*\.ras if"):
        mmreg.read_transform(tmp_path / name, (oblique, oblique))
    assert_true(mmreg.read_transform((tmp_path / name).rename(tmp_path / "a.ras")))
