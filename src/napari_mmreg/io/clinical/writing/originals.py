"""The series that a new object is derived from: whose it is, and how to refer to it."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pydicom
from pydicom import DataElement, Dataset, config
from pydicom.tag import BaseTag, Tag
from pydicom.uid import generate_uid

from napari_mmreg import __version__
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.clinical.objects import text
from napari_mmreg.io.clinical.writing.encoding import dataset
from napari_mmreg.io.dicom_frames import Frame
from napari_mmreg.io.source import Source, reading

MAKER = "napari-mmreg"
RESEARCH = "for research only"

_PATIENT_GROUPS = 0x0010, 0x0012
_ALWAYS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_STUDY = {
    Tag(keyword)
    for keyword in (
        *_ALWAYS,
        *("StudyInstanceUID", "StudyDescription", "IssuerOfAccessionNumberSequence", "FrameOfReferenceUID"),
        "LongitudinalTemporalInformationModified",
    )
}


@dataclass(frozen=True, eq=False, repr=False)
class Original:
    """A DICOM volume, with the header of its first slice as the file has it now."""

    name: str
    grid: Grid
    frames: tuple[Frame, ...]
    header: Dataset

    @classmethod
    def of(cls, source: Source | None, image: Image) -> "Original | None":
        """None, if the image did not come from DICOM."""
        if source is None or not source.frames:
            return None
        return cls(image.name, image.grid, source.frames, header_of(source.frames[0]))

    @property
    def series_uid(self) -> str:
        return self.frames[0].series[1]

    @property
    def heights(self) -> np.ndarray:
        """Of the stored slices, in the grid's steps. They are whole numbers unless the series is uneven."""
        return self.grid.to_index(np.array([frame.position for frame in self.frames]))[:, 0]

    def same_patient(self, other: "Original") -> bool:
        ids, names, issuers = (
            [text(header, keyword) for header in (self.header, other.header)]
            for keyword in ("PatientID", "PatientName", "IssuerOfPatientID")
        )
        return len({*ids} if any(ids) else {*names}) == 1 and len({*issuers} - {""}) < 2

    def reference(self, frame: Frame, *, whole: bool = False) -> Dataset:
        """An item that refers to a slice or, with `whole`, to its file."""
        item = dataset(ReferencedSOPClassUID=self.header.SOPClassUID, ReferencedSOPInstanceUID=frame.uid)
        if frame.pixels.frames > 1 and not whole:
            item.ReferencedFrameNumber = frame.index + 1
        return item

    def references(self) -> list[Dataset]:
        """To each of its files."""
        return [self.reference(frame, whole=True) for frame in {frame.uid: frame for frame in self.frames}.values()]

    def derive(self, sop_class: str, modality: str, description: str, number: int) -> Dataset:
        """The first object of a new series, with this one's patient, study and frame of reference."""
        date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
        file = dataset(**dict.fromkeys(_ALWAYS))
        file.update(copied(self.header, lambda tag: tag.group in _PATIENT_GROUPS or tag in _STUDY))
        file.update(
            dataset(
                SpecificCharacterSet="ISO_IR 192",
                SOPClassUID=sop_class,
                SOPInstanceUID=new_uid(),
                InstanceCreationDate=date,
                InstanceCreationTime=time,
                InstanceNumber=1,
                Modality=modality,
                SeriesInstanceUID=new_uid(),
                SeriesNumber=number,
                SeriesDate=date,
                SeriesTime=time,
                SeriesDescription=f"{description}, derived {RESEARCH}",
                ContentQualification="RESEARCH",
                Manufacturer=MAKER,
                ManufacturerModelName=MAKER,
                DeviceSerialNumber="0",
                SoftwareVersions=__version__,
            )
        )
        return file


def new_uid() -> str:
    """From a random UUID (PS3.5, B.2), so it tells nothing of the machine or the source."""
    return generate_uid(None)


def header_of(frame: Frame) -> Dataset:
    path = frame.pixels.path
    with reading(path), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if header.get("SOPInstanceUID", path) != frame.uid:
            raise InputError(f"{path} has changed since it was opened; open the scan again")
    return header


def copied(header: Dataset, wanted: Callable[[BaseTag], bool]) -> Dataset:
    """Public attributes, decoded, and as they stand: a scanner's value that breaks a rule must still match its own."""
    copy = Dataset()
    with warnings.catch_warnings(action="ignore"):
        for tag in [tag for tag in header.keys() if tag.element and not tag.is_private and wanted(tag)]:  # noqa: SIM118
            found = header[tag]
            value: Any = [copied(item, lambda tag: True) for item in found.value] if found.VR == "SQ" else found.value
            value = str(value) if found.VR == "PN" and found.VM == 1 else value  # a name remembers its old bytes
            converted = found.VR not in ("SQ", "PN")
            copy.add(DataElement(tag, found.VR, value, already_converted=converted, validation_mode=config.IGNORE))
    return copy


def with_content(file: Dataset, label: str, description: str) -> None:
    """The Content Identification macro (PS3.3, table 10-12), with its date."""
    file.ContentLabel, file.ContentDescription, file.ContentCreatorName = label, description, None
    file.ContentDate, file.ContentTime = file.InstanceCreationDate, file.InstanceCreationTime


def with_references(file: Dataset, originals: Iterable[Original]) -> None:
    """The Common Instance Reference module (PS3.3, C.12.2)."""
    studies = defaultdict[str, dict[str, dict[str, Dataset]]](lambda: defaultdict(dict))
    for original in originals:
        listed = studies[original.header.StudyInstanceUID][original.series_uid]
        listed |= {item.ReferencedSOPInstanceUID: item for item in original.references()}
    others = []
    for study, listed_series in studies.items():
        series = [
            dataset(SeriesInstanceUID=series, ReferencedInstanceSequence=[*images.values()])
            for series, images in listed_series.items()
        ]
        if study == file.StudyInstanceUID:
            file.ReferencedSeriesSequence = series
        else:
            others.append(dataset(StudyInstanceUID=study, ReferencedSeriesSequence=series))
    if others:
        file.StudiesContainingOtherReferencedInstancesSequence = others


def plane_attributes(grid: Grid) -> tuple[list[float], list[float], float]:
    """A grid's direction cosines, its pixel spacing, and the distance between its slices."""
    column, row = (grid.affine[:3, 1:3] / grid.spacing_mm[1:]).T
    return [*row, *column], [*grid.spacing_mm[1:]], abs(float(grid.affine[:3, 0] @ np.cross(row, column)))
