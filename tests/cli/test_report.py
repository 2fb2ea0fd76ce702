import base64
import datetime
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import PIL.Image

import napari_mmreg as mmreg
from napari_mmreg.workflows.demo import phantom_case
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.facts import Edit


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.pictures = "", set(), {}
        self.feed(path.read_text())

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, content = dict(attributes)["src"].split(",")
            assert kind == "data:image/jpeg;base64"
            self.pictures[dict(attributes)["alt"]] = np.array(
                PIL.Image.open(io.BytesIO(base64.b64decode(content))), float
            )


def test_the_verdict_and_note_are_kept_and_stay_text(command, true_run):
    note = '<script>alert("é")</script> {{ 7 * 7 }}'
    assert command("report", true_run).code == 0
    assert "Not yet reviewed" in Page(true_run / "report.html").text
    command("report", true_run, "--reject", note=note)
    command("report", true_run)
    page = Page(true_run / "report.html")
    assert "Rejected" in page.text and note in page.text and "script" not in page.tags
    assert str(true_run.parent) not in page.text
    assert mmreg.load_run(true_run).verdict == "rejected"


def test_the_reviewers_entries_are_stored_and_the_structures_are_held_to_them(command, true_run):
    names = {"fixed_name": "Planning CT", "moving_name": "<MR>"}
    command("report", true_run, "--accept", reviewer="QA", level=1, tolerance_dice=0.1, tolerance_percent=90, **names)
    text = Page(true_run / "report.html").text
    assert f"Accepted by QA on {datetime.date.today()}" in text and "Accuracy level 1" in text
    assert "<MR> to Planning CT" in text and ".nii" not in text and "0 of 5 are outside" in text
    command("report", true_run, tolerance_dice=1)
    text = Page(true_run / "report.html").text
    assert "Accepted by QA" in text and "5 of 5 are outside" in text
    assert "dice=2" in command("report", true_run, tolerance_dice=2).err


def test_a_report_shows_the_pose_edits_and_snapshots_and_names_no_folder(phantom_2d, tmp_path):
    scan, still = tmp_path / "Doe_Jane (1)/pet", mmreg.LinearTransform.identity(2)
    case = replace(phantom_case(phantom_2d), files=CaseFiles(moving=scan))
    shift = mmreg.LinearTransform.rigid(0.0, np.array([3.0, -4.0]))
    notes = (f"{scan} has uneven slice steps.", "Doe_Jane (1)/pet lacks a slice.")
    result = mmreg.Result(shift, case.fixed.grid, mmreg.RegistrationSettings(), 1, notes[:1], notes=notes[1:], score=0)
    red = mmreg.Picture.of(np.full((9, 9, 4), [200, 0, 0, 255], np.uint8), "At the hilum")
    edits = (Edit.between("nudged", still, shift, case.fixed.grid),)
    run = replace(mmreg.Run.of(case, result), edits=edits, assessment=mmreg.Assessment(pictures=[red]))
    mmreg.write_report(run, tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert "Doe" not in page.text and "\npet has uneven" in page.text and "pet lacks a slice" in page.text
    assert page.text.index("Not reliable") < page.text.index("Not yet reviewed")
    assert "Nudged, by 5.0 mm" in page.text and "-3.0 mm along x, 4.0 mm along y" in page.text
    assert "At the hilum" in page.text and np.allclose(page.pictures["Snapshot 1"], [200, 0, 0], atol=3)


def test_an_image_that_has_moved_is_named(command, true_run, phantom_files):
    phantom_files["moving"].unlink()
    assert "moving.nii.gz has moved" in command("report", true_run).err


def test_without_a_display_the_demo_writes_a_report_of_three_planes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_mmreg.viewer.launch.has_display", lambda: False)
    monkeypatch.setattr("napari_mmreg.workflows.demo.DEMO_SHAPE", (40, 40, 50))
    assert command("demo").code == 0
    page, run = Page(tmp_path / "mmreg-demo/report.html"), mmreg.load_run(tmp_path / "mmreg-demo")
    assert run.after.summary()["dice"] > run.before.summary()["dice"] + 0.1
    assert all(
        word in page.text for word in ("liver", "smoothness", "Uncertainty", mmreg.__version__, "not a medical device")
    )
    for plane in ("axial", "coronal", "sagittal"):
        before, after, warped = (
            page.pictures[f"{name}, {plane}"]
            for name in ("Colour fusion, before", "Colour fusion, after", "Warped moving image")
        )
        alike = np.corrcoef([picture[..., 0].ravel() for picture in (warped, before, after)])[0]
        assert 1 - alike[2] < (1 - alike[1]) / 2
    assert "needs a display" in command("view").err
