import csv
import json
import logging
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from dataclasses import replace
from html import escape, unescape

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import napari_mmreg as mmreg
from napari_mmreg import InputError
from napari_mmreg.workflows.cohorts.cluster import connected, run_each
from napari_mmreg.workflows.runs.facts import Edit
from napari_mmreg.workflows.runs.record import save_review

HEADER = "id,fixed,moving,fixed_labels,moving_labels,site\n"
IN_PROCESS = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}


def line(name, moving="moving.nii.gz", site="A"):
    return f"{name},fixed.nii.gz,{moving},fixed_labels.nii.gz,moving_labels.nii.gz,{site}\n"


def results(folder):
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def address():
    """A cluster within this process, which starts at once and shares its compiled kernels."""
    with LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **IN_PROCESS) as cluster:
        yield cluster.scheduler_address


def test_a_failed_pair_stops_no_other_and_text_stays_text(command, phantom_files, tmp_path):
    (tmp_path / "cut.nii").write_bytes(b"\0" * 400)
    rows = [line("../<b>it's", site="=1+1"), line("cut", "cut.nii"), line("gone", "gone.nii"), line("empty", "")]
    (tmp_path / "a.csv").write_text(HEADER + "".join(rows))
    out = tmp_path / "my $results"
    ended = command("batch", tmp_path / "a.csv", "-o", out, workers=1, stages="rigid")
    assert ended.code == 1 and "1 registered, 0 up to date, 3 failed" in ended.err
    good, *bad = results(out)
    assert (good["status"], good["site"]) == ("ok", "'=1+1") and float(good["dice"]) > float(good["dice_before"])
    for row, cause in zip(
        bad, ["cut.nii is truncated", "gone.nii does not exist", "nothing under 'moving'"], strict=True
    ):
        assert row["status"] == "failed" and cause in row["error"]
    page = (out / "index.html").read_text()
    assert page.index("cut.nii") < page.index("preview.jpg") and "<b>" not in page
    *words, folder = shlex.split(unescape(re.search("<code>(.*)</code>", page)[1]))
    assert (words, folder) == (["mmreg", "view"], str(out / good["folder"]))
    assert f'<a href="{good["folder"]}/run.json">' in page
    assert f'<a href="{good["folder"]}/report.html">' in page and (out / good["folder"] / "report.html").exists()
    assert mmreg.load_run(folder).result.settings.stages == ("rigid",)


def test_a_rerun_does_only_what_is_missing_or_changed(phantom_files, phantom_2d, tmp_path, address):
    table, out = tmp_path / "a.csv", tmp_path / "out"

    def redone(**settings):
        outcomes = mmreg.batch(table, out, scheduler=address, **({"stages": "rigid"} | settings))
        assert [outcome.status for outcome in outcomes] == ["ok"] * len(outcomes)
        return [outcome.row.text("site") for outcome in outcomes if not outcome.reused]

    header = "NDims = 2\nDimSize = 120 96\nElementSpacing = 2.7 2.7\nOffset = -160 -128\nElementType = MET_FLOAT\n"
    (tmp_path / "b.mhd").write_text(header + "ElementDataFile = voxels.raw\n")
    phantom_2d.aligned.array.astype("<f4").tofile(tmp_path / "voxels.raw")
    table.write_text(HEADER + line("", site="A") + line("", "b.mhd", "B"))
    assert redone() == ["A", "B"]
    save_review(out / results(out)[1]["folder"], "rejected", "export it again")
    save_review(out / results(out)[0]["folder"], "accepted", "fine")
    table.write_text(HEADER + line("", "fixed.nii.gz", "C") + line("", "b.mhd", "B") + line("", site="A"))
    assert redone() == ["C"] and results(out)[2]["verdict"] == "accepted"
    os.utime(tmp_path / "voxels.raw", (0, 0))
    (report := out / results(out)[1]["folder"] / "report.html").unlink()
    assert redone() == [] and report.exists()
    phantom_2d.moving.array.astype("<f4").tofile(tmp_path / "voxels.raw")
    os.utime(tmp_path / "voxels.raw", (0, 0))  # so that it has the same size and time as before
    (out / results(out)[0]["folder"] / "warped.nii.gz").unlink()
    assert redone() == ["C", "B"] and results(out)[1]["review_note"].endswith("export it again")
    (out / results(out)[2]["folder"] / "transform.h5").unlink()
    (out / results(out)[0]["folder"] / "run.json").unlink()
    assert redone() == ["C", "A"] and results(out)[2]["verdict"] == "accepted"
    assert redone(stages="affine") == ["C", "B", "A"]
    assert (results(out)[2]["verdict"], results(out)[2]["review_note"]) == ("", "An earlier result was accepted. fine")


@pytest.mark.parametrize("name", ["results.csv", "index.html"])
def test_the_users_own_files_are_not_replaced_by_the_summary(phantom_files, tmp_path, name):
    (tmp_path / "a.csv").write_text(HEADER + line("a"))
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not mmreg's own"):
        mmreg.batch(tmp_path / "a.csv", tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_interrupted_batch_is_taken_up_where_it_stopped(phantom_files, tmp_path, address):
    (tmp_path / "a.csv").write_text(HEADER + "".join(map(line, "abb")))
    cancel, options = threading.Event(), {"scheduler": address, "stages": "rigid"}
    with pytest.raises(mmreg.Cancelled):
        mmreg.batch(
            tmp_path / "a.csv", tmp_path, cancel=cancel, progress=lambda at: at.fraction and cancel.set(), **options
        )
    assert sorted(row["status"] for row in results(tmp_path)) == ["not run", "not run", "ok"]
    outcomes = mmreg.batch(tmp_path / "a.csv", tmp_path, **options)
    assert any(outcome.reused for outcome in outcomes)
    assert [row["folder"] for row in results(tmp_path)] == ["a", "b", "b.2"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("fixed,target", "no column 'moving'"),
        ("fixed,moving,Mask", "fixed_mask"),
        ("fixed,moving,fixed_points", "moving_points"),
    ],
)
def test_a_faulty_header_is_named_before_any_work(tmp_path, header, cause):
    (tmp_path / "a.csv").write_text(header + "\na,b")
    with pytest.raises(InputError, match=cause):
        mmreg.batch(tmp_path / "a.csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def cohort(command, phantom_files, phantom_2d, tmp_path, address):
    """The folder of a batch of a good pair and of one with noise, and a function that runs it again."""
    noise = np.random.default_rng(0).random(phantom_2d.moving.array.shape)
    mmreg.write_image(phantom_2d.moving.with_array(noise), tmp_path / "noise.nii")
    rows = "id,fixed,moving,Situation\ngood,fixed.nii.gz,moving.nii.gz,Same person\nbad,fixed.nii.gz,noise.nii,\n"
    (tmp_path / "a.csv").write_text(rows)

    def rerun(*flags):
        return command(
            "batch", tmp_path / "a.csv", "-o", tmp_path / "out", *flags, scheduler=address, situation="rigid"
        )

    assert "2 registered, 0 up to date, 0 failed, 1 not reliable" in rerun().err
    return tmp_path / "out", rerun


def test_the_most_doubtful_case_is_reviewed_first_and_every_page_follows(cohort):
    out, rerun = cohort
    assert (rerun().code, rerun("--strict").code) == (0, 3)
    good, bad = results(out)
    assert (good["reliable"], good["situation_used"]) == ("True", "same-person")
    assert (bad["reliable"], bad["situation_used"]) == ("False", "rigid")
    index = (out / "index.html").read_text()
    assert index.index(escape(bad["warnings"][:30])) < index.index("bad/preview") < index.index("good/preview")
    assert escape(bad["warnings"][:30]) in (out / "bad/report.html").read_text().partition("Not yet reviewed")[0]
    first = mmreg.Cohort(out).after()
    assert first.folder.name == "bad"
    mmreg.record_review(first.folder, "rejected", "=noise", mmreg.Assessment(level=4))
    assert [results(out)[1][name] for name in ("verdict", "review_note", "accuracy_level")] == [
        "rejected",
        "'=noise",
        "4",
    ]
    assert results(out)[0] == good and list(results(out)[0]) == list(good)
    assert all("Rejected" in (out / page).read_text() for page in ("index.html", "bad/report.html"))
    assert mmreg.Cohort(out).after(first.folder).folder.name == "good"
    assert mmreg.Cohort(out).after(out / "good") is None


def test_what_the_user_adds_to_the_results_outlives_reruns_and_reviews(cohort, tmp_path):
    out, rerun = cohort
    good, bad = results(out)
    with (out / "results.csv").open("w", newline="", encoding="cp1252") as file:  # sorted, in a German spreadsheet
        rows = [[*good, "Größe (cm)", "Score", ""], [*bad.values(), "-1,5", "b", "x"], [*good.values(), "007", "a", ""]]
        csv.writer(file, delimiter=";").writerows(rows)

    def added():
        return {row["id"]: (row["status"], row["Größe (cm)"], row["Score"], row[""]) for row in results(out)}

    mmreg.record_review(out / "good", "accepted", "")
    assert added() == {"good": ("ok", "007", "a", ""), "bad": ("ok", "-1,5", "b", "x")}
    (tmp_path / "a.csv").write_text((tmp_path / "a.csv").read_text().partition("bad,")[0])
    rerun()
    mmreg.record_review(out / "good", "rejected", "")
    assert added() == {"good": ("ok", "007", "a", ""), "bad": ("removed", "-1,5", "b", "x")}


def test_a_rerun_keeps_the_cases_that_were_corrected_or_redone_by_hand(command, cohort, tmp_path):
    out, rerun = cohort
    edits = (Edit(how="nudged", mean_mm=1, most_mm=1),)
    mmreg.save_run(replace(mmreg.load_run(out / "good"), edits=edits), out / "good")
    command("register", tmp_path / "fixed.nii.gz", tmp_path / "noise.nii", "-o", out / "bad", stages="rigid", seed=7)
    said = rerun().err
    assert "0 registered" in said and "line 3 keeps a run that no batch made" in said
    assert mmreg.load_run(out / "bad").result.settings.seed == 7
    assert mmreg.load_run(out / "good").edits == edits and "Nudged" in (out / "good/report.html").read_text()


def test_a_row_whose_number_now_means_another_series_is_refused(write_series, phantom_files, tmp_path, address):
    write_series(tmp_path / "scans", 5), write_series(tmp_path / "scans", 6, flipped=True)
    (tmp_path / "a.csv").write_text("id,fixed,moving,moving_series\na,fixed.nii.gz,scans,2\n")

    def outcome():
        return mmreg.batch(tmp_path / "a.csv", tmp_path / "out", scheduler=address, stages="rigid")[0]

    assert outcome().status == "ok"
    write_series(tmp_path / "scans", 7)
    assert outcome().reused
    write_series(tmp_path / "scans", 1)
    assert "the one that was registered is scans series 3" in outcome().error


def test_the_local_cluster_listens_on_loopback_and_a_crash_is_blamed_on_its_own_task():
    with connected(None, 1, 2) as (client, _):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = {link.laddr.ip for each in processes for link in each.net_connections() if link.status == "LISTEN"}
        causes = dict(run_each(client, lambda fatal: os._exit(1) if fatal else "", [(True,), (False,)], None))
    assert hosts == {"127.0.0.1"}
    assert "worker died" in causes[0] and causes[1] == ""


def test_a_batch_on_a_real_scheduler_survives_a_killed_worker(phantom_files, tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "".join(map(line, range(6))))
    common = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={tmp_path}/at",
    ]
    worker = ["worker", "--nthreads=1", "--no-nanny", "--memory-limit=0", f"--local-directory={tmp_path}"]
    commands = [
        [sys.executable, "-m", "dask", *words, *common] for words in (["scheduler", "--port=0"], worker, worker)
    ]
    processes = [subprocess.Popen(words, stderr=subprocess.DEVNULL) for words in commands]
    killed = []
    try:
        with Client(scheduler_file=f"{tmp_path}/at", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            ids = client.run(os.getpid)

            def kill_a_busy_worker():
                while not (busy := [at for at, tasks in client.processing().items() if tasks]):
                    time.sleep(0.01)
                killed.append(psutil.Process(ids[busy[0]]).kill())

            killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
            killer.start()
            scheduler = json.loads((tmp_path / "at").read_text())["address"]
            outcomes = mmreg.batch(tmp_path / "a.csv", tmp_path / "out", scheduler=scheduler, stages="rigid")
            assert killed and len(client.nthreads()) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert [outcome.status for outcome in outcomes] == ["ok"] * 6
    assert len({outcome.figures["dice"] for outcome in outcomes}) == 1


def test_a_scheduler_that_dies_gets_one_line_and_no_pair_is_blamed(command, phantom_files, tmp_path, caplog, request):
    (tmp_path / "a.csv").write_text(HEADER + line("a") + line("b"))
    (logger := logging.getLogger("distributed.client")).addHandler(caplog.handler)
    request.addfinalizer(lambda: logger.removeHandler(caplog.handler))
    with LocalCluster(n_workers=0, **IN_PROCESS) as cluster:

        def close_when_asked():
            while len(cluster.scheduler.tasks) < 2:
                time.sleep(0.01)
            cluster.close()

        threading.Thread(target=close_when_asked, daemon=True).start()
        ended = command("batch", tmp_path / "a.csv", "-o", tmp_path / "out", scheduler=cluster.scheduler_address)
    assert ended.code == 1 and ended.err.splitlines()[-1].startswith("error: the Dask scheduler has gone")
    assert "Traceback" not in caplog.text and [row["status"] for row in results(tmp_path / "out")] == ["not run"] * 2


def test_an_adaptive_batch_learns_from_each_pair(address, phantom_files, tmp_path, brief_learning):
    (tmp_path / "a.csv").write_text(HEADER + line("a"))
    (outcome,) = mmreg.batch(tmp_path / "a.csv", tmp_path / "out", similarity="adaptive", scheduler=address)
    assert outcome.figures["dice"] > 0.8 and (outcome.folder / "learned.mmreg").exists()
