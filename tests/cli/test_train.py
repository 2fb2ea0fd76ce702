import json
import re

import pytest

from napari_mmreg import load_model, write_image


@pytest.fixture
def table(tmp_path, aligned_pairs):
    """As a European spreadsheet saves it."""
    lines = ["My scans;", "Fixed;MOVING", ";"]
    for number, pair in enumerate(aligned_pairs):
        names = f"données/ct{number}.nii.gz", f"données/mr{number}.nii.gz"
        lines.append(";".join(names))
        for image, name in zip(pair, names, strict=True):
            write_image(image, tmp_path / name)
    (tmp_path / "pairs.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return tmp_path / "pairs.csv"


def test_a_table_gives_a_model_that_register_accepts(command, table, phantom_files, tmp_path):
    table.write_bytes(table.read_bytes() + "\r\ndonnées/ct0.nii.gz;données/mr1.nii.gz".encode())
    trained = command("train", "hashing", table, output=tmp_path / "m.mmreg", bits=8, samples=2000)
    assert trained.code == 0 and "Equal error rate of MIND" in trained.out and "Error of auto" in trained.out
    assert re.search(r"Pair 4 \(.*ct0.nii.gz and .*mr1.nii.gz\) does not match", trained.err)
    assert len(load_model(tmp_path / "m.mmreg").arrays["alphas"]) == 8
    fixed, moving = phantom_files["fixed"], phantom_files["moving"]
    assert command("register", fixed, moving, output=tmp_path / "run", similarity=tmp_path / "m.mmreg").code == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["similarity"] == "m"


def test_a_failed_training_names_its_cause_and_keeps_the_earlier_model(command, table, tmp_path):
    (output := tmp_path / "m.mmreg").write_text("earlier")
    assert "lmca has no setting bits" in command("train", "lmca", table, output=output, bits=8).err
    assert "is not a .mmreg file" in command("train", "lmca", table, output=tmp_path / "données/ct0.nii.gz").err
    (tmp_path / "données/mr2.nii.gz").unlink()
    assert "line 6 names" in command("train", "lmca", table, output=output).err
    table.write_text("fixed,other\na,b\n")
    failed = command("train", "lmca", table, output=output)
    assert failed.code == 1 and "no column 'moving'" in failed.err and output.read_text() == "earlier"
