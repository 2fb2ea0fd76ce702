"""Checks that writing into a folder will work, and will lose nothing that is the user's."""

from collections.abc import Collection, Iterable
from pathlib import Path

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, locked, staged, unfinished
from napari_mmreg.io.identity import file_digest
from napari_mmreg.io.transforms import RUN_TRANSFORM
from napari_mmreg.workflows.runs.cases import CaseFiles
from napari_mmreg.workflows.runs.record import FORMAT, LEARNED, PREVIEW, RECORD, REPORT, WARPED, WARPED_LABELS, parse

MARKS = {
    RECORD: FORMAT,
    REPORT: "default-src 'none'; img-src data: file: 'self'; style-src 'unsafe-inline'",
    PREVIEW: "napari-mmreg preview",
}
"""What shows that one of these files is ours. They can change after the run is saved, so no digest does."""

_HEAD_BYTES = 1 << 16


def check_folder(folder: StrPath) -> None:
    """Refuse a folder that could not be made, or written in."""
    nearest = next(parent for parent in (Path(folder), *Path(folder).absolute().parents) if parent.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so it cannot hold the output; name a folder")
    try:
        with staged(nearest):
            pass
    except OSError as error:
        raise InputError(f"{nearest} cannot be written in ({error.strerror}); choose another folder") from error


def is_marked(path: Path, mark: str) -> bool:
    """Whether a file has, near its start, a text that we write there."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_HEAD_BYTES)


def check_absent(paths: Iterable[Path]) -> None:
    """Refuse to replace files that we did not write, and that the user did not name."""
    for path in paths:
        if path.exists():
            raise InputError(f"{path} is not mmreg's own, and would be replaced; move it, or choose another folder")


def own_files(folder: Path) -> set[str]:
    """The names of the files in a folder that a run wrote, and that nobody has replaced since."""
    own = {name for name, mark in MARKS.items() if is_marked(folder / name, mark)} | {*unfinished(folder)}
    try:
        record = parse(folder)
    except InputError:
        if RECORD in own or all((folder / name).is_file() for name in (RUN_TRANSFORM, WARPED)):  # its record is lost
            own |= {RUN_TRANSFORM, WARPED, WARPED_LABELS, LEARNED, *(file.name for file in folder.glob("input_*"))}
    else:
        stored = {name: digest for name, digest in record.outputs.items() if (folder / name).is_file()}
        own |= {name for name, digest in stored.items() if file_digest(folder / name) == digest}
        if not record.outputs:  # format 1
            inside = (path.name for path in record.files.paths().values() if path.parent == folder.absolute())
            own |= {RUN_TRANSFORM, WARPED, LEARNED, *(name for name in inside if name.startswith("input_"))}
            own |= {*[WARPED_LABELS] * bool(record.files.moving_labels), *[PREVIEW] * bool(record.fingerprint)}
    return {name for name in own if Path(name).name == name and (folder / name).is_file()}


def check_replaceable(folder: Path, names: Collection[str], own: Collection[str], files: CaseFiles) -> None:
    """Refuse to replace a file of the folder that is an input, or is not among a run's `own`."""
    replaced = {(folder / name).resolve() for name in names}
    for path in files.paths().values():
        if path.resolve() in replaced:
            raise InputError(f"{path} is an input, and saving the run would replace it; choose another folder")
    check_absent(folder / name for name in names if name not in own)


def check_destination(folder: Path, files: CaseFiles, further: Iterable[str] = ()) -> None:
    """Refuse, before any work, a folder that cannot take a run and `further` files without loss."""
    check_folder(folder)
    with locked(folder):
        own = own_files(folder)
        names = [RECORD, RUN_TRANSFORM, WARPED, *further, *own & {PREVIEW, WARPED_LABELS}]
        names += [WARPED_LABELS] * bool(files.moving_labels)
        # A start that the run replaces is copied first.
        check_replaceable(folder, names, own, files.model_copy(update={"initial": None}))
