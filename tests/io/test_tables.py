import csv
from pathlib import Path

import pytest

from napari_mmreg import InputError
from napari_mmreg.io import read_table, tables, write_table

CLEAN = "fixed,moving,fixed_mask\nscans/José.nii,scans/mr 1.nii,\n/data/ct.nii,Müller.nii,mask.nii\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("fixed,moving,fixed_mask", "Fixed , MOVING,Fixed Mask").encode(),
        CLEAN.replace("\n", "\n,,\n\n").encode(),
        CLEAN.replace("scans/", "scans\\").replace("Müller.nii", ' "Müller.nii"').encode(),
        ("Study 4, fixed and moving scans;;\n\n" + CLEAN.replace(",", ";")).encode(),
    ],
)
def test_tables_as_spreadsheets_save_them_give_the_clean_result(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    rows = read_table(tmp_path / "a.csv", ["fixed", "moving"])
    assert [[row.path(column) for column in ("fixed", "moving", "fixed_mask")] for row in rows] == [
        [tmp_path / "scans/José.nii", tmp_path / "scans/mr 1.nii", None],
        [tmp_path / Path("/data/ct.nii"), tmp_path / "Müller.nii", tmp_path / "mask.nii"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Fixed;mving\na;b", "no column 'moving'"),
        ("fixed,moving\n\n", "no rows"),
        ("fixed,moving,Fixed\na,b,c", "two columns named 'fixed'"),
        ("fixed,moving\nDoe, J.nii,b", "line 2 has more cells"),
        ("fixed,moving\na,b\n\nc,", "line 4 has nothing under 'moving'"),
        ('fixed,moving,note\na,b,"fine\nc,d,\n', "never closed"),
        ("fixed,moving\n" + "a,b\n" * 99, "the limit"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(tmp_path, text, cause, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TEXT_BYTES", 300)
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        [row.path("moving") for row in read_table(tmp_path / "a.csv", ["fixed", "moving"])]


def test_only_a_lone_tilde_is_the_home_folder(tmp_path):
    (tmp_path / "a.csv").write_text("fixed,moving\n~/a.nii,~b.nii")
    (row,) = read_table(tmp_path / "a.csv", ["fixed", "moving"])
    assert (row.file("fixed"), row.file("moving")) == (Path.home() / "a.nii", tmp_path / "~b.nii")


def test_mangled_tables_give_rows_or_an_input_error(tmp_path, mangled):
    refused = 0
    for content in mangled(CLEAN.encode()):
        (tmp_path / "a.csv").write_bytes(content)
        try:
            assert all(row.path("fixed") for row in read_table(tmp_path / "a.csv", ["fixed", "moving"]))
        except InputError:
            refused += 1
    assert 0 < refused < 150


def test_no_cell_can_run_as_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", "a;=1", "a\n=1"]
    write_table([{"text": text, "number": -1.5} for text in texts], ["text", "number"], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert {row["number"] for row in rows} == {"-1.5"}
