"""The examples in the pages on files, the command and cohorts."""

import re
import shlex
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(("page", "output"), [("files.md", "run/report.html"), ("cohorts.md", "sweep/sweep.png")])
def test_the_python_runs(tmp_path, monkeypatch, page, output):
    monkeypatch.chdir(tmp_path)
    exec(examples(page, "python"), {})
    assert (tmp_path / output).exists()
