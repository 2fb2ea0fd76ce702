import numpy as np
import pytest
from clinic_files import box
from matplotlib.path import Path
from scipy import ndimage

from napari_mmreg.io.clinical.polygons import fill, trace


def filled(rings, shape, xor=False):
    return fill([np.array(ring, float) for ring in rings], np.zeros(len(rings), int), (1, *shape), xor=xor)[0]


def test_a_ring_holds_the_centres_that_matplotlib_finds_in_it():
    rng, centres = np.random.default_rng(0), np.argwhere(np.ones((20, 24)))
    for _ in range(30):
        angles = np.sort(rng.uniform(0, 2 * np.pi, 14))
        ring = rng.uniform(2, 18, 2) + rng.uniform(2, 14, (14, 1)) * np.column_stack([np.sin(angles), np.cos(angles)])
        ring = np.floor(ring * 10) / 10 + rng.uniform(0.02, 0.08, ring.shape)  # no corner is on a row of centres
        assert np.array_equal(filled([ring], (20, 24)).ravel(), Path(ring).contains_points(centres))


def test_centres_on_the_path_are_inside_even_around_a_hole():
    expected = np.zeros((12, 12), bool)
    expected[1:11, 2:10] = True
    expected[5:7, 5:7] = False
    outline, hole = [[1, 2], [1, 9], [10, 9], [10, 2]], [[4, 4], [4, 7], [7, 7], [7, 4]]
    assert np.array_equal(filled([np.add(outline, 0.002), hole], (12, 12)), expected)


def test_rings_that_cross_or_repeat_are_joined_unless_they_say_xor():
    first, second = np.zeros((2, 9, 9), bool)
    first[1:5, 1:5] = second[3:8, 3:8] = True
    assert np.array_equal(filled([box(1, 1, 5, 5), box(3, 3, 8, 8), box(1, 1, 5, 5)], (9, 9)), first | second)
    assert np.array_equal(filled([box(1, 1, 5, 5), box(3, 3, 8, 8)], (9, 9), xor=True), first ^ second)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.75, 0.9])
def test_any_mask_comes_back_from_its_rings_and_no_ring_is_a_hole(share):
    rng = np.random.default_rng(1)
    for blur in (0, 0, 0, 1, 2):
        noise = ndimage.gaussian_filter(rng.random((30, 34)), blur)
        mask = noise < np.quantile(noise, share)
        rings = list(trace(mask))
        assert np.array_equal(filled(rings, mask.shape), mask)
        assert np.array_equal(sum(filled([ring], mask.shape).astype(int) for ring in rings), mask)
