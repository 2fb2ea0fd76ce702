import subprocess
import sys

import pytest

from napari_mmreg.workflows import first_run

LISTING = """
import sys
from numba.extending import is_jitted

def listing():
    modules = [module for name, module in sys.modules.items() if name.startswith("napari_mmreg.")]
    kernels = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

from napari_mmreg import phantom
from napari_mmreg.workflows.demo import phantom_case
from napari_mmreg.workflows.first_run import compile_ahead
from napari_mmreg.workflows.runs.run import run_case

run = run_case(phantom_case(phantom((40, 40, 50))), situation="same-person")
run.result.warp_points(run.case.moving_points)
needed = listing()
compile_ahead()
print(sorted(name for name, _ in listing() - needed))
"""


def test_whatever_is_compiled_ahead_is_what_a_run_needs():
    assert subprocess.check_output([sys.executable, "-c", LISTING], text=True).strip() == "[]"


@pytest.mark.parametrize("first", [True, False])
def test_only_a_first_run_starts_another_process(monkeypatch, first):
    programs, calls = [], []
    monkeypatch.setattr(first_run, "awaits_compiling", lambda name: first)
    monkeypatch.setattr(first_run, "in_background", programs.append)
    monkeypatch.setattr(first_run, "compile_ahead", lambda: calls.append(1))
    monkeypatch.setattr("gc.disable", lambda: None)
    first_run.share_compiling.__wrapped__()
    for program in programs:
        exec(program)
    assert len(calls) == first
