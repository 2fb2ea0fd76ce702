import gc
import threading
import weakref
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
from psygnal import SignalInstance
from pydantic import Field
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication, QWidget

from napari_mmreg import InputError, RegistrationSettings
from napari_mmreg.errors import Cancelled
from napari_mmreg.parallel import Progress
from napari_mmreg.registration.settings import Settings
from napari_mmreg.viewer import garbage
from napari_mmreg.viewer.widgets.controls import listen
from napari_mmreg.viewer.widgets.dialogs import ask_save
from napari_mmreg.viewer.widgets.runner import Runner
from napari_mmreg.viewer.widgets.settings_form import SettingsForm


@pytest.fixture
def panel(qapp):
    return SimpleNamespace(runner=Runner())


def test_every_report_reaches_the_curve_but_few_reach_the_watcher(panel, finish):
    seen, outputs, watched = [], [], threading.Event()

    def work(job):
        for step in range(1000):
            job.report(Progress("rigid" if step < 400 else "affine", step / 1000, -step))
        job.notify("Slices were resampled.")
        return watched.wait(60)

    panel.runner.start("Working", work, outputs.append, watch=lambda report: (seen.append(report), watched.set()))
    assert finish(panel) == "Slices were resampled."
    assert outputs == [True] and len(seen) < 10
    assert [(stage, len(costs)) for stage, costs in panel.runner.curve.stages] == [("rigid", 400), ("affine", 600)]
    assert not panel.runner.curve.grab().isNull()


def test_an_error_is_one_line_of_plain_text(panel, finish):
    def work(job):
        raise InputError("<b>scan</b> is\nconstant")

    failures = []
    panel.runner.start("Working", work, pytest.fail, failed=lambda: failures.append(1))
    assert finish(panel) == "<b>scan</b> is constant"
    assert panel.runner.message.textFormat() == Qt.TextFormat.PlainText and failures == [1]


def test_a_cancelled_job_frees_its_arrays_at_once(panel, finish):
    made = []

    def work(job):
        made.append(weakref.ref(array := np.zeros(5)))

        def chunk():
            raise Cancelled(len(array))

        chunk()

    gc.disable()
    try:
        panel.runner.start("Working", work, pytest.fail)
        assert finish(panel).startswith("Cancelled") and made[0]() is None
    finally:
        gc.enable()


def test_old_objects_are_collected_again_when_the_last_block_that_spares_them_ends(monkeypatch):
    calls = []
    monkeypatch.setattr(garbage, "_blocks", 0)
    monkeypatch.setattr(garbage, "gc", SimpleNamespace(freeze=lambda: calls.append(1), unfreeze=calls.pop))
    with garbage.old_objects_spared():
        with garbage.old_objects_spared():
            pass
        assert calls == [1]
    assert not calls


def test_a_new_job_replaces_the_one_under_way(panel, finish):
    outputs = []
    panel.runner.start("First", lambda job: job.cancel.wait(60), outputs.append)
    panel.runner.start("Second", lambda job: "second", outputs.append)
    finish(panel)
    assert outputs == ["second"]


def test_deleting_the_widget_cancels_its_job(panel):
    started, stopped = threading.Event(), threading.Event()
    panel.runner.start("Working", lambda job: started.set() or (job.cancel.wait(60) and stopped.set()), pytest.fail)
    started.wait(60)
    panel.runner.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert stopped.wait(30)


def test_a_deleted_listener_does_not_make_the_next_one_miss_a_signal(qapp):
    signal, deleted, alive = SignalInstance(), QWidget(), QWidget()
    heard = []

    class Ear:
        def hear(self):
            heard.append(self)

    first, second = Ear(), Ear()
    listen(deleted, signal, first.hear)
    listen(alive, signal, second.hear)
    deleted.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    signal.emit()
    QApplication.processEvents()
    assert heard == [second] and len(signal) == 1


def test_a_form_has_a_control_for_every_kind_of_field(qapp):
    class Everything(Settings):
        kind: Literal["a", "b"] = "b"
        parts: tuple[Literal["x", "y"], ...] = ("y",)
        on: bool = True
        count: int = Field(5000, ge=1)
        rate: float = 1e-4
        scales_mm: tuple[float, ...] = (1.0, 2.5)
        size_mm: float | None = None

    other = Everything(kind="a", parts=("x", "y"), on=False, count=2, rate=0.5, scales_mm=(3,), size_mm=4)
    form = SettingsForm(Everything)
    assert form.settings() == Everything() and SettingsForm(RegistrationSettings).settings() == RegistrationSettings()
    for name, value in other:
        form.controls[name].value = value
    assert form.settings() == other
    form.rows("size_mm")["Size (mm)"].setText("big")
    with pytest.raises(InputError, match="size_mm='big'"):
        form.settings()


def test_a_setting_that_the_stages_do_not_use_is_greyed_out(qapp):
    form = SettingsForm(RegistrationSettings)
    form.controls["smoothness"].value, form.controls["stages"].value = 3, ("rigid",)
    assert not form.controls["smoothness"].enabled and form.settings() == RegistrationSettings(stages="rigid")
    form.controls["stages"].value = ("deformable",)
    assert form.controls["smoothness"].enabled and form.settings().smoothness == 3


@pytest.mark.parametrize("agree", [False, True])
def test_saving_asks_before_replacing_a_file_whose_suffix_was_added(panel, answer, tmp_path, agree):
    (tmp_path / "old.h5").touch()
    answer(tmp_path / "old", agree=agree)
    assert ask_save(panel.runner, "Save", "", {"ITK": [".h5"]}) == (tmp_path / "old.h5" if agree else None)
