"""The slices of one DICOM file, and where each lies. Nothing about the patient is kept."""

import hashlib
import math
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.misc import is_dicom
from pydicom.tag import Tag
from pydicom.uid import UID, ImplicitVRLittleEndian

from napari_mmreg.errors import InputError
from napari_mmreg.io.dicom_pixels import LAYOUT, Pixels
from napari_mmreg.io.source import check_size, reading

MAX_FRAMES = 100_000

_tag = cache(Tag)


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Pixels
    index: int
    """Its place among the slices of its file."""
    uid: Any
    """Of its file, and of any copy of that."""
    series: tuple[int, str]
    """The series' number and UID."""
    modality: str | None
    description: str
    date: str
    position: np.ndarray
    steps: np.ndarray
    """The world steps from row to row and from column to column, shaped (2, 3)."""
    acquisition: tuple[Any, ...]
    """What tells apart frames at one position: time, echo and kind of image."""
    number: int
    slope: float
    intercept: float
    calibrated: bool
    reference: str | None
    """The `frame_digest` of its frame of reference."""
    fault: str = ""
    """Why it cannot be used, if so."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / (np.linalg.norm(normal) or 1)

    def repeated(self, heights_mm: Iterable[float]) -> list["Frame"]:
        """The slices of a file that places only this one, its first, and gives their heights along its normal."""
        normal = self.normal
        return [replace(self, index=n, position=self.position + up * normal) for n, up in enumerate(heights_mm)]


def read_frames(path: Path, known: dict[Any, Any]) -> list[Frame]:
    """The file's frames, from its header. A file that is no DICOM image has none.

    Files of one series repeat most values, and decoding them is slow, so `known` remembers them between calls.
    """
    with reading(path):
        if not (is_dicom(path) or path.suffix.lower() in (".dcm", ".ima")):
            return []
        file = pydicom.dcmread(path, defer_size=1024, force=True)
        data: Any = file.get_item(_tag("PixelData"), keep_deferred=True)
        if data is None:
            kind = UID(file.file_meta.get("MediaStorageSOPClassUID") or file.get("SOPClassUID") or "")
            if not kind or "Image Storage" in kind.name:
                raise InputError(f"{path} is truncated: it ends before its pixels; copy it again, or remove it")
            return []
        syntax = file.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian)
        pixels = Pixels(
            path,
            0 if syntax.is_deflated else data.value_tell,
            syntax,
            _value(file, "PhotometricInterpretation", known),
            int(_value(file, "NumberOfFrames", known) or 1),
            tuple(int(_value(file, keyword, known)) for keyword in LAYOUT),
        )
        check_size(path, (pixels.frames, *pixels.layout[:2]))
        if pixels.frames > MAX_FRAMES:
            raise InputError(f"{path} claims {pixels.frames:,} frames, and the limit is {MAX_FRAMES:,}; split it")
        first = _frame(file, pixels, 0, known)
        if "MOSAIC" in (_value(file, "ImageType", known) or ()):
            return _tiles(file, first)
        if _tag("PerFrameFunctionalGroupsSequence") not in file and pixels.frames > 1:
            if _value(file, "GridFrameOffsetVector", known):
                return _dose_planes(file, first)
            if _value(file, "SliceVector", known):
                return _tomographic_slices(file, first)
        return [first, *(_frame(file, pixels, index, known) for index in range(1, pixels.frames))]


def frame_digest(uid: str | None) -> str | None:
    """What `Image.frame` holds for a FrameOfReferenceUID, which cannot be recovered from it."""
    return hashlib.sha256(uid.encode()).hexdigest()[:32] if uid else None


def _value(holder: pydicom.Dataset, keyword: str, known: dict[Any, Any]) -> Any:
    element = holder.get_item(_tag(keyword))
    if not isinstance(element, RawDataElement):
        return None if element is None else element.value
    key = keyword, element.value, element.is_little_endian
    if key not in known:
        known[key] = holder[element.tag].value
    return known[key]


def _frame(file: pydicom.Dataset, pixels: Pixels, index: int, known: dict[Any, Any]) -> Frame:
    # An enhanced file keeps geometry in functional groups: a frame's own, then those that all frames share.
    own = _value(file, "PerFrameFunctionalGroupsSequence", known)
    groups = [*([own[index]] if own else []), *(_value(file, "SharedFunctionalGroupsSequence", known) or [])]

    def value(keyword: str, sequence: str = "", default: Any = None) -> Any:
        holder = next((group[sequence][0] for group in groups if sequence and group.get(sequence)), file)
        found = _value(holder, keyword, known)
        return default if found is None or (isinstance(found, str) and not found) else found

    cosines = value("ImageOrientationPatient", "PlaneOrientationSequence", [1, 0, 0, 0, 1, 0])
    spacing = value("PixelSpacing", "PixelMeasuresSequence") or value("ImagerPixelSpacing")
    return Frame(
        pixels=pixels,
        index=index,
        uid=value("SOPInstanceUID", "", pixels.path),
        series=(int(value("SeriesNumber", "", 0)), str(value("SeriesInstanceUID"))),
        modality=value("Modality"),
        description=" ".join(str(value("SeriesDescription", "", "")).split()),
        date=re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(value("SeriesDate") or value("StudyDate", "", ""))),
        position=np.fromiter(value("ImagePositionPatient", "PlanePositionSequence", [0, 0, 0]), float, 3),
        steps=_steps(cosines, spacing or [1, 1]),
        calibrated=bool(spacing),
        reference=frame_digest(value("FrameOfReferenceUID")),
        acquisition=(
            float(value("TemporalPositionIndex", "FrameContentSequence") or value("TemporalPositionIdentifier", "", 0)),
            float(value("EffectiveEchoTime", "MREchoSequence") or value("EchoTime", "", 0)),
            tuple(value("FrameType", "MRImageFrameTypeSequence") or value("ImageType", "", ())),
            int(value("AcquisitionNumber", "", 0)),
        ),
        number=int(value("InstanceNumber", "", 0)),
        slope=float(value("DoseGridScaling") or value("RescaleSlope", "PixelValueTransformationSequence", 1)),
        intercept=float(value("RescaleIntercept", "PixelValueTransformationSequence", 0)),
    )


def _steps(cosines: Iterable[float], spacing_mm: Iterable[float]) -> np.ndarray:
    return np.fromiter(cosines, float).reshape(2, 3)[::-1] * np.fromiter(spacing_mm, float)[:, None]


def _dose_planes(file: pydicom.Dataset, first: Frame) -> list[Frame]:
    """An RT dose's offsets start from 0 or from its first plane's z (PS3.3, C.8.8.3.2)."""
    offsets = np.fromiter(file.GridFrameOffsetVector, float, first.pixels.frames)
    return first.repeated(offsets - offsets[0])


def _tomographic_slices(file: pydicom.Dataset, first: Frame) -> list[Frame]:
    """A SPECT volume is placed by its detector, and a signed step (PS3.3, C.8.4.11 and C.8.4.15)."""
    detector = (file.get("DetectorInformationSequence") or [file])[0]
    position, cosines = detector.get("ImagePositionPatient"), detector.get("ImageOrientationPatient")
    if not (position and cosines and file.get("PixelSpacing") and file.get("SpacingBetweenSlices")):
        return [replace(first, fault="it does not say where its slices lie")]
    placed = replace(first, position=np.fromiter(position, float, 3), steps=_steps(cosines, file.PixelSpacing))
    numbers = np.fromiter(file.SliceVector, int, first.pixels.frames)
    return placed.repeated((numbers - 1) * float(file.SpacingBetweenSlices))


def _tiles(file: pydicom.Dataset, whole: Frame) -> list[Frame]:
    """A Siemens mosaic is placed as one large slice, centred on its first. A private header has the rest."""
    with warnings.catch_warnings(action="ignore"):  # that nibabel's own DICOM reader is experimental
        from nibabel.nicom import csareader

    header = csareader.get_csa_header(file) or {"tags": {}}
    count, direction = csareader.get_n_mosaic(header), csareader.get_slice_normal(header)
    if not count or count > min(MAX_FRAMES, math.prod(whole.shape)) or direction is None:
        return [replace(whole, fault="it is a Siemens mosaic whose private header was removed or damaged")]
    pixels = replace(whole.pixels, tiles=math.ceil(math.sqrt(count)))
    position = whole.position + np.subtract(whole.shape, pixels.shape) / 2 @ whole.steps
    step_mm = float(file.get("SpacingBetweenSlices") or file.SliceThickness) * np.sign(direction @ whole.normal)
    return replace(whole, pixels=pixels, position=position).repeated(np.arange(count) * step_mm)
