"""The manual's links and examples. Those that train are run beside the tests of training."""

import re
import shlex
from pathlib import Path

import pytest

import napari_mmreg

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL))


def test_the_commands_run_one_after_another(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_mmreg.workflows.demo.DEMO_SHAPE", (48, 60))
    for line in examples("command.md", "sh").splitlines():
        ended = command(*shlex.split(line)[1:])
        assert ended.code == 0, f"{line}: {ended.err}"
    assert (tmp_path / "figures.json").exists()


@pytest.mark.parametrize(
    ("page", "output"),
    [
        ("api.md", "ct-mr.mmreg"),
        ("files.md", "ct.nii.gz"),
        ("runs.md", "run/report.html"),
        ("cohorts.md", "sweep/sweep.png"),
    ],
)
def test_the_python_runs(tmp_path, monkeypatch, page, output):
    monkeypatch.chdir(tmp_path)
    exec(examples(page, "python"), {})
    assert (tmp_path / output).exists()


def test_the_reference_has_every_public_name():
    assert set(napari_mmreg.__all__) <= set(re.findall(r"`(\w+)", (DOCS / "api.md").read_text(encoding="utf-8")))


def test_links_between_pages_lead_somewhere():
    for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md"]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            linked = page.parent / (target or page.name)
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], page.name


def test_the_example_of_a_new_similarity_aligns_the_phantom():
    exec(examples("architecture.md", "python"), names := {})
    scans, points = names["scans"], names["scans"].organ_points()
    assert abs(names["result"].transform.map_points(points) - scans.transform.map_points(points)).mean() < 3
