import numpy as np
import pytest

from napari_mmreg import Grid, Image, LinearTransform


@pytest.fixture
def oblique():
    """A small volume that is turned, flipped and anisotropic."""
    turn = LinearTransform.rigid(np.array([0.3, -0.2, 0.5]), np.array([10.0, -20, 30]))
    grid = Grid.aligned((5, 6, 7), np.array([3.0, -1.5, 0.8]))
    return Image(np.random.default_rng(0).integers(-1000, 1000, grid.shape).astype(np.int16), turn.matrix @ grid.affine)


@pytest.fixture
def mangled():
    """Seeded damage: stretches of a file cut out, repeated, or replaced by bytes that parsers care about."""

    def variants(content):
        rng = np.random.default_rng(0)
        for _ in range(150):
            start, stop = rng.integers(len(content)) + np.array([0, rng.integers(-9, 30)])
            insert = bytes(rng.choice(list(b'\0\n\r",;\t[]{}-e9\xff'), rng.integers(3)).tolist())
            yield content[:start] + insert + content[stop:]

    return variants
