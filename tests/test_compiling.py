import importlib
import sys

import numba
import pytest
from numba.core import caching

from napari_mmreg import compiling

CALLER = """
from napari_mmreg.compiling import compiled
from napari_mmreg_callee import OFFSET, scaled

@compiled
def answer(x):
    return scaled(x) + OFFSET
"""
CALLEE = """
from napari_mmreg.parallel import inline
OFFSET = {offset}

@inline
def scaled(x):
    return {factor} * x
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Imports the same kernel afresh, beside a version of the module that it calls into."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "caller.py").write_text(CALLER)

    def install(**values):
        (tmp_path / "napari_mmreg_callee.py").write_text(CALLEE.format(**values))
        importlib.invalidate_caches()
        compiling._fingerprint.cache_clear()
        for name in ("caller", "napari_mmreg_callee"):
            sys.modules.pop(name, None)
        return importlib.import_module("caller").answer

    return install


def test_the_cache_is_used_until_another_file_that_went_into_the_kernel_changes(installed):
    for factor, offset, cached in [(2, 0, False), (2, 0, True), (3, 0, False), (3, 1, False)]:
        answer = installed(factor=factor, offset=offset)
        assert answer(10) == 10 * factor + offset and bool(answer.stats.cache_hits) == cached


def test_kernels_work_where_no_folder_can_be_written(installed, monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert installed(factor=2, offset=1)(10) == 21


def test_a_module_awaits_compiling_until_one_of_its_present_kernels_is_in_the_cache(installed):
    for factor in (2, 3):
        answer = installed(factor=factor, offset=0)
        assert compiling.awaits_compiling("caller")
        answer(10)
        assert not compiling.awaits_compiling("caller")
