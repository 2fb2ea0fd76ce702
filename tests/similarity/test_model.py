import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from napari_mmreg import InputError, load_model
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.similarity.models import model as model_file


@pytest.fixture
def saved(embedding, tmp_path):
    embedding.save(tmp_path / "ct-mr.mmreg")
    return tmp_path / "ct-mr.mmreg"


def rewrite(path, header=None, **arrays):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["model.json"] = json.dumps(json.loads(parts["model.json"]) | (header or {}))
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        parts[f"{name}.npy"] = None if array is None else buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            if content is not None:
                archive.writestr(name, content)


def test_a_model_survives_its_file(embedding, saved):
    loaded = load_model(saved)
    assert (loaded.name, loaded.info) == ("ct-mr", embedding.info)
    np.testing.assert_equal(loaded.arrays, embedding.arrays)


@pytest.mark.parametrize(
    "header, arrays, cause",
    [
        ({"version": 4}, {}, "model format 4.*upgrade"),
        ({"method": "future"}, {}, "method 'future'.*upgrade"),
        ({"version": "one"}, {}, "damaged"),
        ({"spacing_mm": -1}, {}, "damaged.*spacing_mm"),
        ({"ndim": 3}, {}, "damaged.*fixed_0 has shape"),
        ({"parameters": {}}, {}, "damaged.*features"),
        ({}, {"moving_1": None}, "damaged"),
        ({}, {"fixed_1": np.ones((3, 3))}, "damaged.*fixed_1 has shape"),
        ({}, {"quantiles": np.full((2, 25), np.nan)}, "damaged.*finite"),
        ({}, {"quantiles": np.array([{"pickled": 1}])}, "damaged.*Object arrays"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(saved, header, arrays, cause):
    rewrite(saved, header, **arrays)
    with pytest.raises(InputError, match=f"ct-mr.mmreg.*{cause}"):
        load_model(saved)


def test_any_cut_or_flipped_byte_is_refused_or_harmless(embedding, saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for at in [*rng.integers(len(whole), size=20), *range(len(whole) - 600, len(whole), 7), *range(0, 80, 3)]:
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            saved.write_bytes(content)
            try:
                np.testing.assert_equal(load_model(saved).arrays, embedding.arrays)
            except InputError as error:
                assert "\n" not in str(error)


def test_a_missing_or_oversized_file_is_refused(saved, monkeypatch):
    with pytest.raises(InputError, match="cannot be opened"):
        load_model(saved.with_name("other.mmreg"))
    monkeypatch.setattr(model_file, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="at most"):
        load_model(saved)


def test_sides_come_from_the_user_then_the_files_then_the_statistics(embedding, phantom_2d):
    ct, mr = (replace(to_volume(image), modality=None) for image in (phantom_2d.fixed, phantom_2d.moving))
    assert (embedding.is_swapped(ct, mr), embedding.is_swapped(mr, ct)) == (False, True)
    mislabelled = replace(ct, modality="MR"), replace(mr, modality="CT")
    assert embedding.with_info(modalities=("CT", "MR")).is_swapped(*mislabelled)
    assert embedding.with_sides(swapped=True).is_swapped(ct, mr)
