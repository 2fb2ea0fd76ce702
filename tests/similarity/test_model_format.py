from pathlib import Path

import numpy as np

import napari_mmreg as mmreg


def test_a_model_saved_in_format_1_still_aligns_the_phantom(phantom_2d):
    """It was trained on other people's 2D phantoms. A change to its features would need a new format."""
    model, points = mmreg.load_model(Path(__file__).with_name("model_format_1.mmreg")), phantom_2d.organ_points()
    found = mmreg.register(phantom_2d.fixed, phantom_2d.moving, similarity=model.insisting()).transform.map_points(
        points
    )
    assert np.linalg.norm(found - phantom_2d.transform.map_points(points), axis=1).mean() < 2


def test_a_segmenter_saved_in_format_1_finds_what_it_found_then(phantom_2d):
    model = mmreg.load_model(Path(__file__).with_name("segmentation_format_1.mmreg"))
    sizes = [np.bincount(model.segment(image).array.ravel()) for image in (phantom_2d.fixed, phantom_2d.moving)]
    np.testing.assert_allclose(sizes, [[9937, 964, 162, 138, 155, 164], [9901, 891, 106, 190, 236, 196]], atol=5)
