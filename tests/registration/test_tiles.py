from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from napari_mmreg import Image, register
from napari_mmreg.preparation.lookup import BLOCK, Lookup, read_block
from napari_mmreg.registration.bspline.lattice import Lattice, lattice_points
from napari_mmreg.registration.bspline.tiles import Tiles
from napari_mmreg.registration.objective import nearby_points
from napari_mmreg.similarity import named
from napari_mmreg.similarity.pair import Pair


def texture(shape, rng):
    values = ndimage.gaussian_filter(rng.normal(size=shape), 1.2)
    return values / values.std()


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7), (4, 1, 1)])
def test_a_block_is_read_as_single_points_are(shape):
    rng = np.random.default_rng(0)
    lookup = Lookup(rng.random(shape, np.float32), np.float32(np.eye(3, 4) + rng.normal(0, 0.1, (3, 4))))
    points, block = np.float32(rng.uniform(-2, 8, (256, 3))), np.zeros((16, BLOCK), np.float32)
    block[:3, :256] = points.T
    read_block(lookup.array.ravel(), shape, lookup.to_index, block.ravel(), 256)
    assert block[3, :256] == pytest.approx(lookup.at(points), abs=1e-5)
    slopes = [(lookup.at(points + step) - lookup.at(points - step)) / 2e-3 for step in np.float32(1e-3 * np.eye(3))]
    assert np.quantile(np.abs(block[:3, :256] - slopes), 0.98) < 2e-3


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("shape", [(21, 26, 37), (70, 45)])
def test_the_tiles_cost_and_gradient_follow_their_definition(shape, backward):
    rng, affine = np.random.default_rng(0), np.eye(len(shape) + 1)
    fixed = texture(shape, rng)
    pair = Pair(Image(fixed, affine), Image(texture(shape, rng) / 2 - fixed, affine), named("auto"))
    pair.hand_over(nearby_points(pair, rng), np.copy)
    tiles = Tiles(pair, term := pair.terms(0)[1], rng)
    if backward:
        tiles.reverse(np.copy)
    lattice = Lattice.at_rest(pair.shape, 5.0, pair.ndim)
    used = np.s_[..., 3 - pair.ndim : 3]
    lattice.controls[used] = rng.normal(0, 1, lattice.controls[used].shape)
    tiles.reestimate(lattice.moved(tiles.points))
    tiles.follow(lattice)
    floor_f, floor_m, linear, quadratic = term.numbers
    points, (nz, ny, nx) = lattice_points(tiles._stations.at), tiles._stations.windows

    def slow(controls):
        f, m = (
            np.float64(values).reshape(nz, -1, ny, 4, nx, 4).transpose(0, 2, 4, 1, 3, 5).reshape(nz, ny, nx, -1)
            for values in (term.fixed.at(points), term.moving.at(replace(lattice, controls=controls).moved(points)))
        )
        r = ((f * m).mean(-1) - f.mean(-1) * m.mean(-1)) / np.sqrt((f.var(-1) + floor_f) * (m.var(-1) + floor_m))
        return -np.sum(tiles._weights[..., ::4] * (linear * r + quadratic * r**2))

    pulls, gradient = tiles.pull(lattice), np.zeros_like(lattice.controls)
    for _, plane, row, sums in pulls:
        gradient[plane : plane + len(sums), row : row + sums.shape[1]] += sums
    assert sum(pull.cost for pull in pulls) == pytest.approx(slow(lattice.controls), rel=1e-3)
    step = np.float32(0.01) * np.sign(gradient)
    change = (slow(lattice.controls + step) - slow(lattice.controls - step)) / 2
    assert np.vdot(gradient, step) == pytest.approx(change, rel=0.02)


def test_noisy_scans_on_one_grid_are_not_drawn_half_a_voxel_apart():
    rng = np.random.default_rng(0)
    tissue, points = texture((48, 48, 48), rng), rng.uniform(8, 40, (500, 3))
    scans = [Image(tissue + rng.normal(0, 0.5, tissue.shape), np.eye(4)) for _ in range(2)]
    transform = register(*scans, stages="deformable", situation="same-person").transform
    assert np.linalg.norm(transform.map_points(points) - points, axis=1).mean() < 0.3
