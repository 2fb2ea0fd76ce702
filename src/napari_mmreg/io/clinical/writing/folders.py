"""A folder of DICOM files that appears whole, or not at all."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_mmreg.errors import InputError
from napari_mmreg.files import staged
from napari_mmreg.geometry import Image
from napari_mmreg.io.clinical.writing.encoding import save
from napari_mmreg.io.clinical.writing.originals import Original
from napari_mmreg.io.clinical.writing.structures import segmentation, structure_set
from napari_mmreg.io.labels import Labels
from napari_mmreg.io.source import Source

STRUCTURES, SEGMENTS, REGISTRATION = "RS.dcm", "SEG.dcm", "REG.dcm"


def reference_scan(source: Source | None, image: Image) -> Original:
    """The scan that new objects will belong to, if they can."""
    if (scan := Original.of(source, image)) is None:
        raise InputError(
            f"{image.name} is not DICOM, so there is no patient, study or frame of reference to export to; "
            "use the scan's DICOM series, or export as NIfTI"
        )
    if image.ndim != 3:
        raise InputError(f"{image.name} is a single slice, and DICOM is exported for volumes; use the whole series")
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID", "SOPClassUID"):
        if not scan.header.get(keyword):
            raise InputError(
                f"{image.name} has no {keyword}, so nothing can refer to it; export it again with its UIDs kept"
            )
    return scan


def check_destination(folder: Path, sources: Iterable[Source | None]) -> None:
    for source in sources:
        if source and source.path.is_dir() and folder.resolve().is_relative_to(source.path.resolve()):
            raise InputError(f"{folder} is within {source.path}, which would gain series; choose a folder outside it")
    if folder.is_dir() and any(file.suffix.lower() == ".dcm" for file in folder.iterdir()):
        raise InputError(f"{folder} holds DICOM files already, which would be mixed or replaced; choose a new folder")


@contextmanager
def new_files(folder: Path) -> Iterator[Path]:
    """`staged`, which after a failure also removes the folders that it made."""
    made = [parent for parent in (folder.absolute(), *folder.absolute().parents) if not parent.exists()]
    try:
        with staged(folder) as scratch:
            yield scratch
    except BaseException:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()
        raise


def write_structures(labels: Labels, scan: Original, folder: Path, kinds: Mapping[str, str]) -> bool:
    """Write labels on the scan's grid in both forms. False if they have no voxel, which neither form allows."""
    if pieces := list(labels.regions().pieces()):
        save(structure_set(labels, pieces, scan, kinds), folder / STRUCTURES)
        save(segmentation(labels, pieces, scan), folder / SEGMENTS)
    return bool(pieces)
