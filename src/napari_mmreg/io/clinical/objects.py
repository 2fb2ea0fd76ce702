"""Telling the kinds of DICOM object apart, opening one whole, and surveying a folder."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_file_meta_info

from napari_mmreg.errors import InputError
from napari_mmreg.io.dicom import files_in
from napari_mmreg.io.dicom_frames import frame_digest, is_dicom
from napari_mmreg.io.source import Source, reading
from napari_mmreg.parallel import check_cancelled

STRUCTURE_SET, SEGMENTATION, REGISTRATION = "RT structure set", "DICOM segmentation", "registration object"
_KINDS = {
    uid.RTStructureSetStorage: STRUCTURE_SET,
    uid.SegmentationStorage: SEGMENTATION,
    "1.2.840.10008.5.1.4.1.1.66.7": SEGMENTATION,  # as a label map
    uid.SpatialRegistrationStorage: REGISTRATION,
    uid.DeformableSpatialRegistrationStorage: REGISTRATION,
}
_UNDEFINED_LENGTH = 0xFFFFFFFF


def sop_class(path: Path) -> uid.UID | None:
    """What a file says that it is. None if it is not DICOM."""
    with reading(path), warnings.catch_warnings(action="ignore"):
        if not (path.is_file() and (is_dicom(path) or path.suffix.lower() == ".dcm")):
            return None
        stated = pydicom.misc.is_dicom(path) and read_file_meta_info(path).get("MediaStorageSOPClassUID")
        if stated and (stated in _KINDS or stated.type == "SOP Class"):
            return stated
        if stated := pydicom.dcmread(path, force=True, specific_tags=["SOPClassUID"]).get("SOPClassUID"):
            return uid.UID(stated)
    raise InputError(f"{path} is truncated, or not DICOM: it does not say what it is; copy or export it again")


def kind_of(path: Path) -> str | None:
    """`STRUCTURE_SET`, `SEGMENTATION` or `REGISTRATION`; None for any other file."""
    return _KINDS.get(sop_class(path) or "")


def may_be_image(path: Path) -> bool:
    """False if a file, however damaged, says that it is of one of those kinds."""
    try:
        return kind_of(path) is None
    except InputError:
        return True


def holds_labels(path: Path) -> bool:
    files = (file for file in files_in(path) if not may_be_image(file)) if path.is_dir() else [path]
    return any(kind_of(file) in (STRUCTURE_SET, SEGMENTATION) for file in files)


@contextmanager
def opened(path: Path, *needed: str) -> Iterator[pydicom.Dataset]:
    """A whole file, with the `needed` attributes. pydicom alone takes one that is cut short for a shorter one."""
    with reading(path), warnings.catch_warnings(action="ignore"):  # of values that are too long, and the like
        file = pydicom.dcmread(path, force=True)
        for element in map(file.get_item, list(file.keys())):
            if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < _UNDEFINED_LENGTH:
                raise InputError(f"{path} is truncated: it ends in the middle of a value; copy or export it again")
        if missing := next((keyword for keyword in needed if keyword not in file), None):
            raise InputError(f"{path} is truncated or incomplete: it has no {missing}; copy or export it again")
        file.ensure_file_meta()
        file.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    with reading(path):
        yield file


def items(holder: pydicom.Dataset, *sequences: str) -> list[pydicom.Dataset]:
    """The items at the end of a chain of nested sequences, any of which may be absent."""
    found = [holder]
    for keyword in sequences:
        found = [item for parent in found for item in parent.get(keyword) or ()]
    return found


def numbers(holder: pydicom.Dataset, keyword: str) -> np.ndarray:
    """A decimal string's values. pydicom would make an object of each, and a structure set has millions."""
    element: Any = holder.get_item(keyword) if keyword in holder else None
    if element is None or not element.value:
        return np.empty(0)
    if isinstance(element.value, bytes):
        return np.array(element.value.strip(b" \0\\").split(b"\\"), float)
    return np.array(element.value, float).ravel()


def text(holder: pydicom.Dataset, keyword: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        value = holder.get(keyword) or ""
    return " ".join(("\\".join(value) if isinstance(value, pydicom.multival.MultiValue) else str(value)).split())


@dataclass(frozen=True)
class LabelObject:
    """An RT structure set or a DICOM segmentation, and what it was drawn on."""

    path: Path
    kind: str
    series: frozenset[str] = field(repr=False)
    """The UIDs of the series that it refers to."""
    frames: frozenset[str] = field(repr=False)
    """Its frames of reference, as in `Image.frame`."""
    images: frozenset[str] = field(repr=False)
    """The UIDs of the images that it lists."""

    @classmethod
    def of(cls, path: Path, file: pydicom.Dataset) -> "LabelObject":
        if _KINDS.get(file.get("SOPClassUID", "")) == SEGMENTATION:
            kind, frames, series = SEGMENTATION, [file], items(file, "ReferencedSeriesSequence")
        else:
            kind, frames = STRUCTURE_SET, items(file, "ReferencedFrameOfReferenceSequence") or [file]
            series = [
                one for at in frames for one in items(at, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
            ]
        lists = "ContourImageSequence", "ReferencedInstanceSequence"
        images = [image for one in series for keyword in lists for image in items(one, keyword)]
        return cls(
            path,
            kind,
            frozenset(filter(None, (one.get("SeriesInstanceUID") for one in series))),
            frozenset(filter(None, (frame_digest(one.get("FrameOfReferenceUID")) for one in frames))),
            frozenset(filter(None, (one.get("ReferencedSOPInstanceUID") for one in images))),
        )

    @classmethod
    def read(cls, path: Path) -> "LabelObject":
        with opened(path, "SOPClassUID") as file:
            return cls.of(path, file)

    def drawn_on(self, sources: Sequence[Source]) -> list[Source]:
        """The sources of the series that it names. If it names none, those in its frame of reference."""
        scans = [source for source in sources if source.frames and source.modality != "SEG"]
        if not self.series:
            return [source for source in scans if source.frames[0].reference in self.frames]
        named = [source for source in scans if source.frames[0].series[1] in self.series]
        return [source for source in named if any(frame.uid in self.images for frame in source.frames)] or named

    @property
    def missing_series(self) -> str:
        """Why it cannot be opened, if `drawn_on` finds nothing."""
        return f"the series that this {self.kind} was drawn on is missing"


@dataclass(frozen=True)
class Contents:
    """What a folder holds besides its images."""

    labels: list[LabelObject] = field(default_factory=list)
    registrations: list[Path] = field(default_factory=list)
    unopened: dict[Path, str] = field(default_factory=dict)
    """Each other file, with the reason."""


def survey(path: Path, sources: Sequence[Source] = ()) -> Contents:
    """Sort the files of a folder, or one file. Those of `sources`, as from `list_images`, are passed over."""
    contents, seen = Contents(), set()
    images = {file for source in sources if source.modality != "SEG" for file in source.files}
    for file in files_in(path) if path.is_dir() else [path]:
        check_cancelled()
        if file in images:
            continue
        try:
            stated = sop_class(file)
            if (kind := _KINDS.get(stated or "")) == REGISTRATION:
                contents.registrations.append(file)
            elif not kind:
                contents.unopened[file] = _reason(stated)
            else:
                with opened(file, "SOPClassUID") as dataset:
                    if (instance := dataset.get("SOPInstanceUID") or file) in seen:
                        contents.unopened[file] = f"a second copy of the same {kind}"
                    else:
                        contents.labels.append(LabelObject.of(file, dataset))
                    seen.add(instance)
        except InputError as error:
            contents.unopened[file] = str(error).replace(f"{file} ", "it ", 1)
    return contents


def _reason(stated: uid.UID | None) -> str:
    if not stated:
        return "not DICOM"
    if stated == uid.MediaStorageDirectoryStorage:
        return "an index of the other files"
    name = "a maker's private kind of DICOM" if stated.name == stated else stated.name.replace(" Storage", "")
    return "a second copy of an image, or one that is damaged" if "Image" in name else f"{name}, which is not read"


def listed(reasons: dict[Path, str], folder: Path, most: int = 3) -> list[str]:
    """A line for each reason, which names the first few of its files."""
    groups = defaultdict(list)
    for file, reason in reasons.items():
        groups[reason].append(file.relative_to(folder).as_posix() if folder in file.parents else file.name)
    return [
        ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most) + f": {reason}"
        for reason, names in groups.items()
    ]
