import base64
import io
from html.parser import HTMLParser

import numpy as np
import PIL.Image

import napari_mmreg as mmreg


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


def test_an_image_that_has_moved_is_named(command, true_run, phantom_files):
    phantom_files["moving"].unlink()
    assert "moving.nii.gz has moved" in command("report", true_run).err


def test_without_a_display_the_demo_writes_a_report_of_three_planes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_mmreg.viewer.launch.has_display", lambda: False)
    monkeypatch.setattr("napari_mmreg.workflows.demo.DEMO_SHAPE", (32, 32, 40))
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
        assert np.abs(after - warped)[..., 0].mean() < 5 < np.abs(before - warped)[..., 0].mean()
    assert "needs a display" in command("view").err
