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


@pytest.fixture
def phantom_files(tmp_path, phantom_2d):
    """The 2D phantom's images, labels and check points as files, by the names of `CaseFiles`."""
    from napari_mmreg import Points, write_image, write_labels, write_points
    from napari_mmreg.workflows.demo import phantom_case

    case, files = phantom_case(phantom_2d), {}
    for side in ("fixed", "moving"):
        files |= {name: tmp_path / f"{name}.nii.gz" for name in (side, f"{side}_labels")}
        files[f"{side}_points"] = tmp_path / f"{side}_points.csv"
        write_image(getattr(case, side), files[side])
        write_labels(getattr(case, f"{side}_labels"), files[f"{side}_labels"])
        write_points(Points(getattr(case, f"{side}_points")), files[f"{side}_points"])
    return files


@pytest.fixture
def command(capfd):
    """Run `mmreg` in this process: `command("register", a, b, fixed_mask=c)` gives its code, out and err."""
    from types import SimpleNamespace

    from napari_mmreg.cli import main

    def run(*words, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, words), *flags])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def aligned_pairs():
    """The aligned 2D CT and MR of three people other than `phantom_2d`'s."""
    return [(case.fixed, case.aligned) for case in (phantom((96, 120), seed=seed) for seed in (1, 2, 3))]


@pytest.fixture(scope="session")
def embedding(aligned_pairs):
    """A model that was briefly trained on them. It never steps aside, so tests that use it do test it."""
    from napari_mmreg import train

    return train("embedding", aligned_pairs, steps=200, insist=True)


@pytest.fixture
def brief_learning(monkeypatch):
    """Shortens the similarity `adaptive`."""
    monkeypatch.setattr("napari_mmreg.workflows.adaptive._STEPS", 150)


@pytest.fixture
def unblended(monkeypatch):
    """Gives a call after which models register by what they learned alone. With `auto` added, any model would pass."""
    return lambda: monkeypatch.setattr("napari_mmreg.similarity.models.learned.PairModel.blended", lambda *_: [])
