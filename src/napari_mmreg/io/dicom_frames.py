"""The slices of one DICOM file, and where each lies. Nothing about the patient is kept."""

import hashlib
import math
import re
import warnings
from collections.abc import Callable, Iterable, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import UID, ExplicitVRBigEndian, ImplicitVRLittleEndian

from napari_mmreg.errors import InputError
from napari_mmreg.io import dicom_tiles, earlier
from napari_mmreg.io.dicom_pixels import LAYOUT, Pixels
from napari_mmreg.io.source import check_size, reading

MAX_FRAMES = 100_000

_PIXEL_SIZES = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
# Where makers keep the b-value, the gradient's direction, and whether it is a magnitude or a phase.
_PRIVATE = {
    "SIEMENS": (0x0019100C, 0x0019100E),
    "GE": (0x00431039, 0x001910BB, 0x001910BC, 0x001910BD, 0x0043102F),
    "PHILIPS": (0x20011003, 0x200510B0, 0x200510B1, 0x200510B2, 0x20051429),
    "UIH": (0x00651009, 0x00651037),
}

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
    contrast: tuple[Any, ...]
    """What else does: diffusion, inversion, flip angle, energy, kernel, and phase of the heart."""
    moment: tuple[Any, ...]
    """When it was taken, which orders the frames at one position but differs between the slices of a volume."""
    number: int
    study: str
    thickness_mm: float
    """0 if unknown."""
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
    def origin(self) -> Any:
        """What tells series apart where an anonymiser emptied their UIDs, or gave one to all."""
        return self.series, self.study if self.series[1] == "None" else "", self.modality

    @property
    def rank(self) -> Any:
        return self.contrast, self.acquisition, self.moment

    @property
    def echo_ms(self) -> float:
        return self.acquisition[1]

    @property
    def b_value(self) -> float:
        return self.contrast[0]

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / (np.linalg.norm(normal) or 1)

    def repeated(self, heights_mm: Iterable[float]) -> list["Frame"]:
        """The slices of a file that places only this one, its first, and gives their heights along its normal."""
        normal = self.normal
        return [replace(self, index=n, position=self.position + up * normal) for n, up in enumerate(heights_mm)]


def is_dicom(path: Path) -> bool:
    """Whether it has DICOM's preamble or, as older archives write it, begins at once with its first fields."""
    with path.open("rb") as file:
        start = file.read(1024)
    bare = start[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and b"1.2.840.10008." in start
    return start[128:132] == b"DICM" or (bare and not earlier.in_force())


def read_frames(path: Path, known: dict[Any, Any]) -> list[Frame]:
    """The file's frames, from its header. A file that is no DICOM image has none.

    Files of one series repeat most values, and decoding them is slow, so `known` remembers them between calls.
    """
    with reading(path):
        if not (is_dicom(path) or path.suffix.lower() in (".dcm", ".ima")):
            return []
        file = pydicom.dcmread(path, defer_size=1024, force=True)
        data: Any = file.get_item(_tag("PixelData"), keep_deferred=True)
        if floats := data is None and not earlier.in_force():
            data = next(
                (file.get_item(tag, keep_deferred=True) for tag in (0x7FE00008, 0x7FE00009) if tag in file), None
            )
        if data is None:
            kind = UID(file.file_meta.get("MediaStorageSOPClassUID") or file.get("SOPClassUID") or "")
            if not kind or "Image Storage" in kind.name:
                raise InputError(f"{path} is truncated: it ends before its pixels; copy it again, or remove it")
            return []
        syntax = file.file_meta.get("TransferSyntaxUID") or (
            ImplicitVRLittleEndian if data.is_little_endian else ExplicitVRBigEndian
        )
        layout = tuple(int(_value(file, keyword, known)) for keyword in (LAYOUT[:4] if floats else LAYOUT))
        pixels = Pixels(
            path,
            0 if syntax.is_deflated else data.value_tell,
            syntax,
            _value(file, "PhotometricInterpretation", known),
            int(_value(file, "NumberOfFrames", known) or 1),
            (*layout[:4], layout[3], 1) if floats else layout,
            floats=floats,
        )
        if _value(file, "SegmentationType", known) and not earlier.in_force():  # one entry, for its own reader
            return [replace(_frame(file, pixels, 0, known), modality="SEG")]
        check_size(path, (pixels.frames, *pixels.layout[:2]))
        if pixels.frames > MAX_FRAMES:
            raise InputError(f"{path} claims {pixels.frames:,} frames, and the limit is {MAX_FRAMES:,}; split it")
        first = _frame(file, pixels, 0, known)
        if "MOSAIC" in (_value(file, "ImageType", known) or ()):
            return dicom_tiles.siemens_mosaic(file, first, MAX_FRAMES)
        if "VFRAME" in (_value(file, "ImageType", known) or ()) and not earlier.in_force():
            return dicom_tiles.united_imaging_grid(file, first)
        if _tag("PerFrameFunctionalGroupsSequence") not in file and pixels.frames > 1:
            if _value(file, "GridFrameOffsetVector", known):
                return _dose_planes(file, first)
            if _value(file, "SliceVector", known):
                return _tomographic_slices(file, first)
        return [first, *(_frame(file, pixels, index, known) for index in range(1, pixels.frames))]


def series_named_by(path: Path) -> str | None:
    """The series' UID in a file that `read_frames` refused, if that much of it is whole."""
    with suppress(InputError), reading(path), warnings.catch_warnings(action="ignore"):
        file = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "SeriesInstanceUID" in file and max(file.keys()) > _tag("SeriesInstanceUID"):
            return str(file.SeriesInstanceUID) or None
    return None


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
    spacing, position = _pixel_size(value), value("ImagePositionPatient", "PlanePositionSequence")
    aspect = [1.0, 1.0]
    if not earlier.in_force():
        aspect = _pair(value("PixelAspectRatio")) or aspect
        position = position or float(value("SliceLocation", "", 0)) * np.cross(cosines[:3], cosines[3:])
    return Frame(
        pixels=pixels,
        index=index,
        uid=value("SOPInstanceUID", "", pixels.path),
        series=(int(value("SeriesNumber", "", 0)), str(value("SeriesInstanceUID"))),
        modality=value("Modality"),
        description=" ".join(str(value("SeriesDescription", "", "")).split()),
        date=re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(value("SeriesDate") or value("StudyDate", "", ""))),
        position=np.zeros(3) if position is None else np.fromiter(position, float, 3),
        steps=_steps(cosines, spacing or np.divide(aspect, min(aspect))),
        calibrated=bool(spacing),
        reference=frame_digest(value("FrameOfReferenceUID")),
        acquisition=(
            float(value("TemporalPositionIndex", "FrameContentSequence") or value("TemporalPositionIdentifier", "", 0)),
            float(value("EffectiveEchoTime", "MREchoSequence") or value("EchoTime", "", 0)),
            tuple(value("FrameType", "MRImageFrameTypeSequence") or value("ImageType", "", ())),
            int(value("AcquisitionNumber", "", 0)),
        ),
        contrast=_contrast(file, value) if value("Modality") in ("MR", "CT", "OT", None) else (0.0,),
        moment=(
            _number(value("NominalCardiacTriggerDelayTime", "CardiacSynchronizationSequence") or value("TriggerTime")),
            _number(value("FrameReferenceTime")),
            str(value("FrameAcquisitionDateTime", "FrameContentSequence", "")),
            f"{value('AcquisitionDate', '', '')}{value('AcquisitionTime', '', '')}",
        ),
        study=str(value("StudyInstanceUID")),
        thickness_mm=abs(_number(value("SliceThickness", "PixelMeasuresSequence"))),
        number=int(value("InstanceNumber", "", 0)),
        slope=float(value("DoseGridScaling") or value("RescaleSlope", "PixelValueTransformationSequence", 1)),
        intercept=float(value("RescaleIntercept", "PixelValueTransformationSequence", 0)),
    )


def _number(value: Any) -> float:
    """The first of a field's numbers, or 0 for whatever else a maker or an anonymiser has put there."""
    try:
        number = float(value[0] if isinstance(value, MutableSequence) else value)
    except (TypeError, ValueError, IndexError):
        return 0.0
    return number if math.isfinite(number) else 0.0


def _pair(value: Any) -> list[float] | None:
    """A value for the rows and one for the columns, unless either is missing or 0."""
    pair = [_number(value), _number(value[-1:] if isinstance(value, MutableSequence) else value)]
    return pair if all(pair) else None


def _pixel_size(value: Callable[..., Any]) -> list[float] | None:
    """From the first field that has it (PS3.3, 10.7.1), else from an ultrasound's regions (C.8.5.5)."""
    sizes = [value("PixelSpacing", "PixelMeasuresSequence"), value("ImagerPixelSpacing")]
    if any(map(_pair, sizes)) or earlier.in_force():
        return next(filter(None, map(_pair, sizes)), None)
    sizes = [value(keyword, "FramePixelDataPropertiesSequence") for keyword in _PIXEL_SIZES]
    in_cm = [  # as opposed to the regions of a spectrum or a trace, which have seconds on one axis
        [10 * abs(_number(region.get(f"PhysicalDelta{axis}"))) for axis in "YX"]
        for region in value("SequenceOfUltrasoundRegions", "", [])
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3
    ]
    if in_cm and np.allclose(in_cm, in_cm[0], rtol=0.01):  # pictures at two scales side by side have no one size
        sizes.append(in_cm[0])
    return next(filter(None, map(_pair, sizes)), None)


def _contrast(file: pydicom.Dataset, value: Callable[..., Any]) -> tuple[Any, ...]:
    """The b-value first. Private fields are compared as they are stored, as their type is often unknown."""
    maker = str(value("Manufacturer", "", "")).upper()
    tags = next((tags for name, tags in _PRIVATE.items() if maker.startswith(name)), ())
    direction = value("DiffusionGradientDirectionSequence", "MRDiffusionSequence")
    private = [getattr(file.get_item(tag), "value", None) for tag in tags]
    return (
        _number(value("DiffusionBValue", "MRDiffusionSequence")),
        str(direction[0].get("DiffusionGradientOrientation") if direction else value("DiffusionGradientOrientation")),
        str(private),
        str(value("ComplexImageComponent", "MRImageFrameTypeSequence")),
        _number(value("InversionTimes", "MRModifierSequence") or value("InversionTime")),
        _number(value("FlipAngle", "MRTimingAndRelatedParametersSequence")),
        _number(value("EchoNumbers")),
        _number(value("KVP", "CTXRayDetailsSequence")),
        str(value("ConvolutionKernel", "CTReconstructionSequence")),
        _number(value("NominalPercentageOfCardiacPhase", "CardiacSynchronizationSequence")),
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
