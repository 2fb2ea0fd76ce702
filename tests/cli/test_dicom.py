from pathlib import Path

import numpy as np
import pytest
from clinic_files import anatomy, assert_same_masks, masks_of, write_series, write_structure_set

import napari_mmreg as mmreg


@pytest.fixture
def patient(tmp_path):
    """A CT and an MR of another patient id, with the same structures under different numbers."""
    ct, mr = write_series(tmp_path / "ct"), write_series(tmp_path / "mr", "MR", PatientID="ID-2")
    write_structure_set(ct.folder / "RS.dcm", ct, anatomy()[0])
    write_structure_set(mr.folder / "RS.dcm", mr, anatomy()[0], numbers=[3, 1, 2])
    return ct, mr


def test_contours_go_through_a_run_and_back_out(tmp_path, patient, command):
    (ct, mr), run, out = patient, tmp_path / "run", tmp_path / "out"
    labels = {"fixed_labels": ct.folder / "RS.dcm", "moving_labels": mr.folder}
    done = command(
        "register", ct.folder, mr.folder, "-o", run, stages="rigid", moving_mask=mr.folder / "RS.dcm", **labels
    )
    assert done.code == 0, done.err
    assert mmreg.load_run(run).before.dice == {1: 1, 2: 1, 3: 1}
    for file in run.iterdir():
        assert not any(secret in file.read_bytes() for secret in (b"Identifying", b"ID-77123", b"1.2.826."))

    refused = command("export", run, "--dicom", "-o", out)
    assert refused.code and "--different-patients" in refused.err and not out.exists()
    done = command("export", run, "--dicom", "--different-patients", "-o", out)
    assert done.code == 0 and "patient's name" in done.err
    carried = masks_of(mmreg.read_labels(run / "warped_labels.seg.nrrd"))
    assert carried["Body"][carried["Läsion"]].all() and carried["Läsion"].any()
    assert_same_masks(masks_of(mmreg.read_labels(out / "RS.dcm", like=ct.read())), carried)

    applied = tmp_path / "applied.nii.gz"
    assert (
        command("apply", out / "REG.dcm", mr.folder / "RS.dcm", "-o", applied, like=ct.folder, on=mr.folder).code == 0
    )
    assert_same_masks(masks_of(mmreg.read_labels(applied)), carried)
    scored = command("evaluate", out / "REG.dcm", fixed=ct.folder, moving=mr.folder, **labels)
    assert scored.code == 0 and "Läsion" in scored.out


def test_a_table_trains_from_structure_sets_by_name(tmp_path, patient, command):
    (tmp_path / "t.csv").write_text("image,labels,side\nct,ct/RS.dcm,fixed\nmr,mr/RS.dcm,moving\n")
    done = command("train", "segmentation", tmp_path / "t.csv", "-o", tmp_path / "m.mmreg", trees=5, copies=0)
    assert done.code == 0, done.err
    found = mmreg.load_model(tmp_path / "m.mmreg").segment(patient[1].read(), "moving")
    assert {"Body", "Bowel", "Läsion"} <= {*found.names.values()} and np.any(found.array)


def test_the_manuals_example_runs(patient, monkeypatch, capsys):
    monkeypatch.chdir(patient[0].folder.parent)
    exec((Path(__file__).parents[2] / "docs/dicom.md").read_text("utf-8").split("```python")[1].split("```")[0], {})
    assert "Body 6525" in capsys.readouterr().out


def test_dicom_needs_a_run_and_a_folder(tmp_path, command):
    mmreg.LinearTransform.identity(3).save(tmp_path / "t.h5")
    assert "not a run" in command("export", tmp_path / "t.h5", "--dicom", "-o", tmp_path / "out").err
    assert "give --dicom" in command("export", tmp_path / "t.h5", "-o", tmp_path / "out.dcm").err
