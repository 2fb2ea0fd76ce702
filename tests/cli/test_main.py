import subprocess
import sys

import pytest

from napari_mmreg import RegistrationSettings, __version__
from napari_mmreg.cli import COMMANDS


def test_the_list_of_commands_loads_no_numerical_library():
    script = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from napari_mmreg.cli import main; main()"
    )
    words = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    ).stdout.split()
    assert set(COMMANDS) <= set(words)
    assert not {"numpy", "pydantic", "napari"} & set(words)


def test_a_command_still_collects_garbage_once_it_has_started():
    script = (
        "import gc, atexit; atexit.register(lambda: print(gc.isenabled())); from napari_mmreg.cli import main; main()"
    )
    assert subprocess.check_output([sys.executable, "-c", script, "export", "--help"], text=True).endswith("True\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_takes_a_thread_count(command, name):
    ended = command(name, "--help")
    assert ended.code == 0 and "--threads" in ended.out


@pytest.mark.parametrize("name", ["register", "batch", "sweep"])
def test_every_setting_is_an_option(command, name):
    shown = command(name, "--help").out
    assert all(f"--{field.replace('_', '-')}" in shown for field in RegistrationSettings.model_fields)


def test_a_terminal_gets_a_progress_bar(command, phantom_files, tmp_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    ended = command("register", phantom_files["fixed"], phantom_files["moving"], "-o", tmp_path, stages="rigid")
    assert ended.code == 0 and "━" in ended.err


def test_the_version_is_shown(command):
    assert command("--version").out.strip() == __version__
