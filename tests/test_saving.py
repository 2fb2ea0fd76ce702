"""A write that really fails half way, or a process that dies in it, leaves the earlier file whole."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import napari_mmreg as mmreg
from napari_mmreg.errors import cause_of
from napari_mmreg.viewer.layers.images import Input
from napari_mmreg.viewer.state.snapshot import Shown, Snapshot
from napari_mmreg.viewer.storage.workspace_file import write_snapshot
from napari_mmreg.workflows.demo import phantom_case

resource = pytest.importorskip("resource")

WRITERS = {
    **dict.fromkeys(["a.nii.gz", "a.nrrd", "a.mha"], lambda run, path: mmreg.write_image(run.case.fixed, path)),
    **dict.fromkeys(
        ["a.tif", "a.png"],
        lambda run, path: mmreg.write_image(
            mmreg.Image(run.case.moving.array.astype("u2"), np.eye(3)[:, [1, 0, 2]]), path
        ),
    ),
    "a.seg.nrrd": lambda run, path: mmreg.write_labels(run.case.fixed_labels, path),
    **dict.fromkeys(["a.h5", "a.tfm"], lambda run, path: run.result.transform.save(path)),
    "a.mat": lambda run, path: run.result.transform.parts[-1].save(path),
    **dict.fromkeys(
        ["a.csv", "a.mrk.json"], lambda run, path: mmreg.write_points(mmreg.Points(run.case.fixed_points), path)
    ),
    "a.mmws": lambda run, path: write_snapshot(Snapshot([Shown(Input(run.case.fixed))]), path),
    "run": mmreg.save_run,
}


@pytest.fixture(scope="module")
def run(phantom_2d):
    result = mmreg.Result(phantom_2d.transform, phantom_2d.fixed.grid, mmreg.RegistrationSettings(), 1.0)
    return mmreg.Run.of(phantom_case(phantom_2d), result)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextmanager
def room_for(size):
    """Writing past `size` bytes of any file fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("share", [0.3, 0.99])
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_an_error_and_keeps_the_earlier_file(run, tmp_path, name, share):
    WRITERS[name](run, tmp_path / name)
    earlier = contents(tmp_path)
    with pytest.raises((OSError, mmreg.InputError)) as failure, room_for(int(share * max(map(len, earlier.values())))):
        WRITERS[name](run, tmp_path / name)
    assert contents(tmp_path) == earlier and "\n" not in cause_of(failure.value)


def test_a_process_killed_while_it_saves_a_run_keeps_the_earlier_one(run, tmp_path):
    mmreg.save_run(run, tmp_path)
    earlier = contents(tmp_path)
    script = f"""
import resource, signal, napari_mmreg as mmreg
run = mmreg.load_run(".")
run.result.warp(run.case.moving)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # which ends the process at the write that passes the limit
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({(tmp_path / "warped.nii.gz").stat().st_size - 100},) * 2)
mmreg.save_run(run, ".")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGXFSZ
    assert earlier.items() < contents(tmp_path).items()
    assert np.array_equal(mmreg.load_run(tmp_path).case.fixed.array, run.case.fixed.array)
