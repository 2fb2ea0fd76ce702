import pytest

from napari_mmreg import RegistrationSettings, Result, Run, save_run
from napari_mmreg.workflows.runs.cases import CaseFiles


@pytest.fixture
def true_run(tmp_path, phantom_2d, phantom_files):
    """The folder of a run that found the phantom's true transform."""
    result = Result(phantom_2d.transform, phantom_2d.fixed.grid, RegistrationSettings(), 1.0)
    save_run(Run.of(CaseFiles(**phantom_files).load(), result), tmp_path / "run")
    return tmp_path / "run"
