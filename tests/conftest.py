import pytest

from napari_mmreg.workflows.phantom import phantom


@pytest.fixture(scope="session")
def phantom_2d():
    """An axial slice with 2.7 mm pixels. All tests share it, so none may change it."""
    return phantom((96, 120))


@pytest.fixture(scope="session")
def phantom_3d():
    """A volume with 6.4 mm voxels. All tests share it, so none may change it."""
    return phantom((40, 40, 50))
