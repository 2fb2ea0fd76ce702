"""Our own formats, with one value changed or past their limits: they open and work, or get a one-line refusal."""

import copy
import json
import random
import shutil
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import psutil
import pytest
from napari.components import ViewerModel

import napari_mmreg as mmreg
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.state.workspace import workspace_of
from napari_mmreg.viewer.storage.workspace_file import read_snapshot
from napari_mmreg.workflows.runs.cases import read_cases

TESTS = Path(__file__).parent
ODD = [None, True, -1, 0, 1, 3, 10**9, 1e-300, 1e300, float("nan"), "", "a\0", "~a", [], [[]], [0, 0], {}, {"a": 1}]
CHANGES = 60


def places(value, at=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*at, key)
        yield from places(value[key], (*at, key))


def changed(text):
    """JSON texts in each of which one value is odd or missing, and what was done to it."""
    whole, rng = json.loads(text), random.Random(0)
    for *path, key in rng.choices(list(places(whole)), k=CHANGES):
        holder, value = reduce(getitem, path, damaged := copy.deepcopy(whole)), rng.choice([*ODD, ...])
        holder[key] = value
        if value is ...:
            del holder[key]
        yield json.dumps(damaged), (*path, key, value)


def changed_archives(source, header, path):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for text, change in changed(members[header]):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {header: text}).items():
                archive.writestr(name, content)
        yield change


def changed_files(path):
    for text, change in changed(path.read_text()):
        path.write_text(text)
        yield change


def check(changes, use):
    refused, faults = 0, []
    for change in changes:
        try:
            use()
        except Exception as error:
            refused += 1
            if not isinstance(error, mmreg.InputError) or "\n" in str(error):
                faults.append((change, repr(error)))
    assert not faults
    assert 0 < refused < CHANGES


@pytest.fixture(autouse=True)
def capped_memory(phantom_2d):
    """Lets the process grow by 1 GB, once the phantom has started the threads."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def test_a_changed_model(phantom_2d, tmp_path):
    def use():
        model = mmreg.load_model(tmp_path / "b.mmreg")
        Comparison(phantom_2d.fixed, phantom_2d.moving, model, phantom_2d.transform)

    check(changed_archives(TESTS / "similarity/model_format_1.mmreg", "model.json", tmp_path / "b.mmreg"), use)


def test_a_changed_workspace(tmp_path):
    def use():
        viewer = ViewerModel()
        snapshot.prepare(read_snapshot(tmp_path / "a.mmws", print))(workspace_of(viewer))

    check(changed_archives(TESTS / "viewer/phantom_v1.mmws", "workspace.json", tmp_path / "a.mmws"), use)


def test_a_changed_run(tmp_path):
    def use():
        run = mmreg.load_run(folder)
        run.result.warp(run.case.moving), run.before.summary(), run.after.summary()

    folder = shutil.copytree(TESTS / "workflows/run_format_1", tmp_path / "run")
    check(changed_files(folder / "run.json"), use)


def test_changed_markups(tmp_path):
    mmreg.write_points(mmreg.Points([[1, 2, 3], [4, 5, 6]]), path := tmp_path / "a.mrk.json")
    check(changed_files(path), lambda: mmreg.read_points(path))


@pytest.mark.parametrize("read", [read_cases, mmreg.read_points])
@pytest.mark.parametrize(("row", "count"), [(b"1,2\n", 600_000), (b"1,", 6_000_000), (b"1", 51_000_000)])
def test_a_text_file_past_a_limit_is_refused(tmp_path, read, row, count):
    (tmp_path / "a.csv").write_bytes(b"fixed,moving,x,y\n" + row * count)
    with pytest.raises(mmreg.InputError, match=r"a\.csv.*limit.*,000"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("header", "read"), [("model.json", mmreg.load_model), ("workspace.json", lambda path: read_snapshot(path, print))]
)
def test_an_archive_that_claims_gigabytes_is_refused_unread(tmp_path, header, read):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(header, "{}")
        archive.writestr("image0.npy", "")
        archive.getinfo("image0.npy").file_size = 20 << 30
    with pytest.raises(mmreg.InputError, match=r"unpacks to 20,?480 MB"):
        read(tmp_path / "a.zip")
