import json

import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg import Grid, InputError, Points
from napari_mmreg.io.points import pair_points


def markups(system, *points, **more):
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": points, **more}]})


@pytest.mark.parametrize("suffix", [".csv", ".fcsv", ".mrk.json"])
@pytest.mark.parametrize("ndim", [2, 3])
def test_points_survive_saving(tmp_path, suffix, ndim):
    points = Points(np.random.default_rng(0).normal(0, 99, (3, ndim)), ("apex", 'a, "b"; c', "côte"))
    mmreg.write_points(points, tmp_path / f"a{suffix}")
    found = mmreg.read_points(tmp_path / f"a{suffix}", Grid.aligned([2] * ndim))
    assert np.array_equal(found.positions, points.positions) and found.names == points.names


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "1.5,-2,3\n"),
        ("a.csv", "1,5;-2;3\r\n\r\n"),
        ("a.csv", "x,y,z\n1.5,−2,3"),
        ("a.txt", "1.5  -2 3e0"),
        ("a.txt", "# x y z\n1.5 -2 3\n"),
        ("a.csv", "1.5,-2,3,\n"),
        ("a.fcsv", "# Markups\r# CoordinateSystem = LPS\r1,1.5,-2,3\r"),
        ("a.fcsv", '"# CoordinateSystem = LPS",,,\n1,1.5,-2,3'),
        ("a.csv", "Tumour\n\nZ (mm);X (mm);Y (mm)\n3;1,5;-2\n"),
        ("a.csv", "label,r,a,s,defined\nF1,-1.5,2,3,1\n"),
        ("a.csv", "i,j,k\n3,-4,6\n"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,6,-4,3\n"),
        ("a.fcsv", "# CoordinateSystem = LPS\n1,1.5,-2,3,0,0,0,1,1,1,0,F1,,\n"),
        ("a.fcsv", "# CoordinateSystem = 0\n1,-1.5,2,3,0,0,0,1,1,1,0,F1,,\n"),
        ("a.fcsv", "# Markups fiducial file version = 4.3\n1,-1.5,2,3\n"),
        ("a.mrk.json", markups("RAS", {"position": [-1.5, 2, 3]})),
        ("a.mrk.json", markups("LPS", {"position": [1500, -2000, 3000]}, coordinateUnits="um")),
    ],
)
def test_each_file_is_read_in_its_own_coordinate_system(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert mmreg.read_points(tmp_path / name, Grid.aligned((9, 9, 9), 0.5)).positions.tolist() == [[1.5, -2, 3]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x,y,z\n1,2,3\n4,five,6", "line 3"),
        ("a.csv", "x,y,z\n1,2\n", "nothing under 'z'"),
        ("a.csv", "x,y,z\n1,2,nan\n", "not finite"),
        ("a.csv", "x,y,z\n", "no points"),
        ("a.csv", 'x,y,z\n"1,234",2.5,3\n', "thousands"),
        ("a.csv", "index,axis-0,axis-1\n0,1,2\n", "need their 2D image"),
        ("a.csv", "index,axis-0,axis-1,axis-2,axis-3\n0,1,2,3,4\n", "four or more axes"),
        ("a.csv", "label,l,p,s,defined\nA,1,2,3,1\nB,0,0,0,0\n", "'B', which is not placed"),
        ("a.csv", "0,1,2\n1.5,2.5,3.5\n", "no columns of coordinates"),
        ("a.csv", "label,x,y\na,1,2\nb,3,4\nTotal,4,6", "line 4 sums up"),
        ("a.csv", "i,j\n1,2\n", "voxel indices"),
        ("a.fcsv", "# CoordinateSystem = IJK\n1,1,2,3", "coordinate system"),
        ("a.mrk.json", markups("LPS", {"position": [0, 0, 0], "positionStatus": "undefined"}), "place each one"),
    ],
)
def test_unusable_points_are_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        mmreg.read_points(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".fcsv", ".mrk.json"])
def test_mangled_files_give_points_or_an_input_error(tmp_path, suffix, mangled):
    path, refused = tmp_path / f"a{suffix}", 0
    mmreg.write_points(Points(np.arange(9).reshape(3, 3) / 4), path)
    for content in mangled(path.read_bytes()):
        path.write_bytes(content)
        try:
            assert np.isfinite(mmreg.read_points(path).positions).all()
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused


def test_a_label_of_null_is_no_name(tmp_path):
    (tmp_path / "a.mrk.json").write_text(markups("LPS", {"position": [1, 2, 3], "label": None, "description": None}))
    points = mmreg.read_points(tmp_path / "a.mrk.json")
    assert (points.names, points.columns) == (("",), ())


@pytest.mark.parametrize(("names", "order"), [("cAb", [1, 2, 0]), ("xyz", [0, 1, 2]), ("", [0, 1, 2])])
def test_points_are_paired_by_name_where_both_have_the_same_names(names, order):
    positions = np.arange(6).reshape(3, 2)
    _, moving = pair_points(Points(positions, tuple("abc")), Points(positions, tuple(names)))
    assert np.array_equal(moving.positions, positions[order])


@pytest.mark.parametrize(("names", "cause"), [("abd", "'c' has no partner"), ("abcc", "'c' occurs twice")])
def test_names_that_do_not_pair_up_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        pair_points(Points(np.zeros((3, 2)), tuple("abc")), Points(np.zeros((len(names), 2)), tuple(names)))


@pytest.mark.parametrize("suffix", [".csv", ".fcsv", ".mrk.json"])
def test_further_columns_stay_with_their_points(tmp_path, suffix):
    (tmp_path / "a.csv").write_text("Peak Z;x;y;Name;Side\n-3,5;1;2;apex;=left\n")
    mmreg.write_points(mmreg.read_points(tmp_path / "a.csv"), tmp_path / f"b{suffix}")
    found = mmreg.read_points(tmp_path / f"b{suffix}")
    expected = [("Peak Z", ("-3,5",)), ("Side", ("'=left",))]
    assert found.names == ("apex",)
    assert list(found.columns) == (expected if suffix == ".csv" else [("description", ("Peak Z: -3,5; Side: =left",))])
