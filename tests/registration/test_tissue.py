import numpy as np
import pytest

from napari_mmreg.registration.bspline.tissue import resist_strain


@pytest.mark.parametrize("planes", [1, 6])
def test_the_strain_penalty_and_its_gradient_follow_their_definition(planes):
    rng = np.random.default_rng(0)
    controls = np.float32(rng.normal(0, 0.5, (planes, 7, 8, 4)) * [planes > 1, 1, 1, 0])
    volume, bone = np.float32(rng.random((2, planes, 7, 8)).round(1))

    def slow(controls):
        slopes = [np.gradient(controls, 3.0, axis=a) if controls.shape[a] > 1 else 0 * controls for a in range(3)]
        jacobians = np.stack(slopes, -1)[..., :3, :] + np.eye(3)
        strain = (np.swapaxes(jacobians, -1, -2) @ jacobians - np.eye(3)) / 2
        costs = volume * (np.linalg.det(jacobians) - 1) ** 2 + bone * np.sum(strain**2, (-1, -2))
        return costs[slice(1, -1) if planes > 1 else slice(None), 1:-1, 1:-1].sum()

    gradient, step = np.zeros_like(controls), 1e-4 * rng.normal(size=controls.shape) * (controls != 0)
    assert resist_strain(controls, 3.0, volume, bone, gradient) == pytest.approx(slow(controls), rel=1e-4)
    assert np.vdot(gradient, step) == pytest.approx((slow(controls + step) - slow(controls - step)) / 2, rel=1e-2)
