import pytest

from napari_mmreg.files import atomic, staged


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_files_appear_only_when_all_are_written(tmp_path):
    (tmp_path / "a").write_text("earlier")
    with staged(tmp_path) as scratch:
        for name in "ab":
            (scratch / name).write_text("new")
        assert (tmp_path / "a").read_text() == "earlier"
    assert contents(tmp_path) == {"a": "new", "b": "new"}


def test_an_interruption_keeps_the_earlier_file_and_leaves_nothing_else(tmp_path):
    (tmp_path / "a").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "earlier"}
