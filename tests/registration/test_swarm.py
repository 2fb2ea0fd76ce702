import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from skimage.metrics import normalized_mutual_information

from napari_mmreg import Image, LinearTransform, register
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.registration import Swarm
from napari_mmreg.registration.linear.overlap import OverlapNMI
from napari_mmreg.registration.optimisers.swarm import CONSTRICTION
from napari_mmreg.workflows.phantom import phantom


def rastrigin(x):
    return np.sum((x - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * (x - 1)), -1)


def search(swarm, cost=rastrigin, seed=0, bound=(5.0, 5.0), evaluations=9000):
    return list(swarm.minimise(cost, -np.array(bound), np.array(bound), evaluations, np.random.default_rng(seed)))


def test_the_constriction_is_the_papers():
    assert pytest.approx(0.729, abs=1e-3) == CONSTRICTION


@pytest.mark.parametrize("unification", [0.0, 0.9, 1.0, (1.0, 0.0), (0.0, 1.0)])
def test_the_swarm_finds_the_global_minimum_among_many(unification):
    steps = search(Swarm(unification=unification))
    assert steps[-1][0] == pytest.approx([1, 1], abs=0.01)
    assert np.all(np.diff([cost for _, cost in steps]) <= 0)


def test_particles_keep_to_the_bounds_the_speed_limit_and_the_budget():
    seen = []
    search(Swarm(), lambda x: seen.append(x) or x.sum(-1), evaluations=3000)
    assert np.shape(seen) == (50, 60, 2)
    assert np.abs(seen).max() == 5
    assert np.abs(np.diff(seen, axis=0)).max() == pytest.approx(10 / 13)


def test_a_seed_repeats_the_search_and_swarms_in_a_batch_keep_to_their_own_bounds():
    first, again, other = (search(Swarm(), seed=seed, bound=[[5, 5], [0.2, 0.2]])[-1][0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first == pytest.approx(np.array([[1, 1], [0, 0]]), abs=0.01)


@pytest.fixture
def shifted_nmi():
    rng = np.random.default_rng(0)
    fixed = rng.integers(8, size=(40, 40))
    moving = np.where(rng.random(fixed.shape) < 0.6, 7 - fixed, rng.integers(8, size=fixed.shape))
    points = np.ascontiguousarray(np.indices((1, 40, 40)).reshape(3, -1).T, "f4")
    other = Lookup(np.float32(moving[None] + 0.5) / 8, np.eye(3, 4, dtype="f4"))
    return fixed, moving, OverlapNMI(points, (fixed.ravel() + 0.5) / 8, other, 8)


@pytest.mark.parametrize("shift", [0, 7, 25])
def test_nmi_counts_only_the_overlap(shifted_nmi, shift):
    fixed, moving, nmi = shifted_nmi
    value, overlap = nmi.measure(LinearTransform.affine(np.eye(3), np.array([0, 0, shift])).matrix)
    assert value == pytest.approx(
        normalized_mutual_information(fixed[:, : 40 - shift], moving[:, shift:], bins=8), 1e-4
    )
    assert overlap == pytest.approx(1 - shift / 40)


def test_a_tiny_overlap_has_the_higher_nmi_but_cannot_win(shifted_nmi):
    poses = np.array([LinearTransform.affine(np.eye(3), np.array([0, shift, shift])).matrix for shift in (0, 38)])
    assert shifted_nmi[2].measure(poses)[:, 0].argmax() == 1
    assert shifted_nmi[2].costs(poses).argmin() == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(96, 120), (40, 40, 50)])
def test_any_starting_pose_is_found(error, shape, seed):
    person, rng = phantom(shape, seed=seed, bend=0, pose=0), np.random.default_rng(seed)
    turn = rng.uniform(1, 5) if len(shape) == 2 else Rotation.random(random_state=rng).as_rotvec()
    truth = LinearTransform.rigid(turn, rng.uniform(-400, 400, len(shape)))
    result = register(
        person.fixed, Image(person.moving.array, truth.matrix @ person.moving.affine), stages="rigid", seed=seed
    )
    assert error(result.transform, person, truth) < 0.3 * person.fixed.grid.spacing_mm[0]
    assert not result.warnings


def test_a_symmetric_pair_is_not_turned_over_and_half_way_round_is_called_ambiguous(phantom_2d, error):
    image = phantom_2d.aligned.with_array(phantom_2d.aligned.array + phantom_2d.aligned.array[::-1, ::-1])
    assert error(register(image, image).transform, phantom_2d, LinearTransform.identity(2)) < 0.1
    across = Image(image.array, LinearTransform.rigid(np.pi / 2).matrix @ image.affine)
    assert "ambiguous" in register(image, across).warnings[0]


def test_without_the_global_search_a_turned_pair_stays_turned(phantom_2d):
    turned = phantom_2d.aligned.with_array(phantom_2d.aligned.array[::-1, ::-1])
    kept, found = (
        register(phantom_2d.fixed, turned, stages="rigid", global_search=on).transform for on in (False, True)
    )
    assert kept.matrix[0, 0] > 0.8 and found.matrix[0, 0] < -0.99


def test_the_search_ends_early_when_the_headers_are_right(phantom_3d, monkeypatch):
    calls, measure = [], OverlapNMI.measure
    monkeypatch.setattr(OverlapNMI, "measure", lambda *arguments: calls.append(1) or measure(*arguments))
    counts = []
    for pose in (LinearTransform.identity(3), LinearTransform.rigid(np.ones(3))):
        calls.clear()
        register(
            phantom_3d.aligned, Image(phantom_3d.aligned.array, pose.matrix @ phantom_3d.aligned.affine), stages="rigid"
        )
        counts.append(len(calls))
    assert 3 * counts[0] < counts[1]


def test_without_a_rigid_stage_scans_far_apart_start_centre_on_centre(phantom_2d, error):
    away = LinearTransform.affine(np.eye(2), 800.0)
    result = register(
        phantom_2d.fixed, Image(phantom_2d.aligned.array, away.matrix @ phantom_2d.aligned.affine), stages="affine"
    )
    assert error(result.transform, phantom_2d, away) < 1.5
