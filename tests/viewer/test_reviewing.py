"""The situation, the program's verdict and the reviewer's, in Register and Review."""

import csv
from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from qtpy.QtWidgets import QScrollArea

from napari_mmreg import RegistrationSettings, Result, io
from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration import Verdict
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.state import alignment
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.widgets.register.widget import Register
from napari_mmreg.viewer.widgets.review import assessment
from napari_mmreg.viewer.widgets.review.widget import Review
from napari_mmreg.workflows.cohorts.outcomes import Outcome
from napari_mmreg.workflows.cohorts.summary import write_summary
from napari_mmreg.workflows.runs.cases import CaseFiles, read_cases
from napari_mmreg.workflows.runs.record import read_record
from napari_mmreg.workflows.runs.run import Run, save_run


def test_a_run_says_which_situation_and_why_and_another_is_one_click_away(qapp, pair_2d, finish):
    widget = Register(pair_2d.viewer)
    situation = widget.form.controls["situation"]
    situation.native.setCurrentText("Same person, nothing bends")
    widget.register_button.click()
    finish(widget)
    run, offered = pair_2d.shown, widget.situation.buttons
    assert widget.situation.text.text() == f"Same person, nothing bends. {run.result.reason}".strip()
    assert run.title == "nothing bends" and [name for name in offered if offered[name].isHidden()] == ["rigid"]
    offered["same-person"].click()
    finish(widget)
    assert (pair_2d.shown.result.situation, len(pair_2d.runs), situation.value) == ("same-person", 3, "rigid")
    assert widget.verdict.text().startswith("Reliable")


def test_another_tools_transform_gets_the_verdict(qapp, pair_2d, answer, finish, monkeypatch, tmp_path):
    monkeypatch.setattr(alignment, "judge", lambda *_, **__: Verdict(("They do not match.",), 0.01))
    review = Review(pair_2d.viewer)
    assert "has not been checked" in review.verdict.text()
    review.check_button.click()
    finish(review)
    assert pair_2d.runs[0].warnings and review.check_button.isHidden()
    io.write_transform(LinearTransform.rigid(2.0, np.zeros(2)), tmp_path / "other.tfm")
    answer(tmp_path / "other.tfm")
    review.export.load_button.click()
    finish(review.export)
    assert (
        review.verdict.text() == "Not reliable: do not trust this result. They do not match."
        and pair_2d.shown.result.score == 0.01
    )
    assert review.runs.topLevelItem(1).text(2) == "doubtful"


def test_a_check_does_not_land_on_a_run_that_was_moved_meanwhile(qapp, pair_2d, finish, monkeypatch):
    monkeypatch.setattr(alignment, "judge", lambda *_, **__: Verdict((), 0.9))
    review = Review(pair_2d.viewer)
    review.check_button.click()
    pair_2d.update_run(replace(pair_2d.shown, transform=LinearTransform.identity(2)))
    finish(review)
    assert not pair_2d.shown.is_judged


def test_a_snapshot_shows_no_layers_name(qapp, pair_2d, phantom_2d, monkeypatch):
    viewer, run, seen = pair_2d.viewer, pair_2d.shown, []
    pair_2d.assign("moving", add_image(viewer, phantom_2d.aligned, name="MR Doe, 2020-03-04"))
    pair_2d.add_run(pair_2d.unregistered()())
    form = Review(viewer).export.assessment
    pair_2d.restore_run(run)
    (labels := pair_2d.roles["moving_labels"]).name, labels.visible = "Doe's organs", True
    viewer.layers.move(viewer.layers.index(labels), len(viewer.layers))
    caption = viewer.canvas.overlays["mmreg_top_left"]
    picture = np.zeros((4, 4, 3), np.uint8)
    monkeypatch.setattr(assessment, "three_planes_picture", lambda _: seen.append(caption.text) or picture)
    form.picture_button.click()
    assert caption.text.count("Doe") == 2 and "Doe" not in seen[0] and "scan 3: blue" in seen[0]


def test_the_report_has_what_the_reviewer_entered(pair_3d, dock, qtbot, answer, finish, tmp_path):
    tab = dock("Review").export
    form = tab.assessment
    qtbot.keyClicks(form.reviewer, "A <b>")
    qtbot.keyClicks(form.names["moving"], "Planning MR")
    form.tolerances.controls["dice"].value = 0.65
    form.level.activated.emit(3)
    form.verdicts["accepted"].click()
    for button in (form.picture_button, form.picture_button, form.drop_button):
        button.click()
    given = pair_3d.shown.assessment
    assert (given.level, given.date, given.tolerances.dice, len(given.pictures)) == (2, date.today(), 0.65, 1)
    answer(tmp_path / "report.html")
    tab.report_button.click()
    finish(tab)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("A &lt;b&gt;", "Planning MR", given.pictures[0].jpeg_base64))


@pytest.fixture
def batch(phantom_2d, tmp_path):
    """Three cases on one fixed image, of which b is doubtful and c is the next."""
    io.write_image(phantom_2d.fixed, tmp_path / "atlas.nii")
    for offset, name in enumerate("abc"):
        io.write_image(replace(phantom_2d.moving, array=phantom_2d.moving.array + offset), tmp_path / f"{name}.nii")
    (tmp_path / "pairs.csv").write_text("id,fixed,moving\n" + "".join(f"{x},atlas.nii,{x}.nii\n" for x in "abc"))
    outcomes = []
    for row, name, score in zip(read_cases(tmp_path / "pairs.csv"), "abc", (0.5, 0.01, 0.3), strict=True):
        case, folder = CaseFiles.from_row(row).load(), tmp_path / "out" / name
        result = Result(
            phantom_2d.transform, case.fixed.grid, RegistrationSettings(), 1, ("No.",) * (score < 0.1), score=score
        )
        save_run(Run.of(case, result), folder)
        outcomes.append(Outcome(row, folder, record=read_record(folder)))
    write_summary(outcomes, tmp_path / "out")
    return tmp_path / "out"


def test_a_batch_is_reviewed_by_key_the_most_doubtful_first(viewer, dock, batch, qtbot, finish, answer):
    dock("Load").open([batch])
    review, seen = dock("Review"), []
    for key in "raa":
        assert finish(review.cohort) == ""
        seen.append(review.workspace.shown.folder.name)
        qtbot.keyClick(review.runs, key)
        if review.cohort.runner.busy:
            qtbot.keyClick(review.runs, "r")  # too early, for a case that is not on display yet
    assert seen == ["b", "c", "a"] and review.cohort.count.text() == "3 of 3 reviewed"
    assert [scan.layer.name for scan in review.workspace.study.scans] == ["atlas.nii", "a.nii"]
    review.workspace.part(Reviews).wait()
    with (batch / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["verdict"] for row in csv.DictReader(file)] == ["accepted", "rejected", "accepted"]
    review.workspace.add_run(replace(review.workspace.shown, folder=None, verdict=None))  # as a correction does
    qtbot.keyClick(review.runs, "a")
    assert "is not the batch's" in finish(review.cohort)
    answer(batch / "a", agree=True)
    review.export.run_button.click()
    finish(review.export)
    with (batch / "results.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["verdict"] == "" and (batch / "a" / "report.html").exists()
    (batch / "a" / "run.json").unlink()
    qtbot.keyClick(review.runs, "r")
    qtbot.waitUntil(lambda: "Your review is not saved" in review.unsaved.text())


def test_register_fits_its_dock_whichever_situations_it_offers(viewer, dock, phantom_2d, qtbot):
    add_image(viewer, phantom_2d.fixed), add_image(viewer, phantom_2d.moving)
    widget = dock("Register")
    viewer.show()
    workspace, content = widget.workspace, widget.findChild(QScrollArea).widget()
    all_three = sum(button.sizeHint().width() for button in widget.situation.buttons.values())
    for situation in ("rigid", "same-person"):
        workspace.show(run := workspace.unregistered()())
        qtbot.wait(10)
        workspace.add_run(replace(run, findings={"plan": SimpleNamespace(situation=situation)}))
        qtbot.wait(10)
        assert content.minimumSizeHint().width() < all_three
