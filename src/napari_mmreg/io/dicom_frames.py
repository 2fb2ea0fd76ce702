"""The frames of one DICOM file: where each lies, and its pixels. Nothing about the patient is kept."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.misc import is_dicom
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array
from pydicom.tag import Tag
from pydicom.uid import UID, ImplicitVRLittleEndian, MultiFrameGrayscaleWordSecondaryCaptureImageStorage, RLELossless

from napari_mmreg.errors import InputError
from napari_mmreg.io.source import check_size, reading

MAX_FRAMES = 100_000

_LAYOUT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")
_tag = cache(Tag)


@dataclass(frozen=True)
class Pixels:
    """Where a file keeps its pixels, and in what form."""

    path: Path
    offset: int
    syntax: UID
    photometric: str
    frames: int
    layout: tuple[int, ...]
    """The values of `_LAYOUT`."""

    def read(self) -> tuple[np.ndarray, bool]:
        """All frames, shaped (frames, rows, columns[, 3]), and whether they are rescaled already."""
        rows, columns, samples, allocated, stored, signed = self.layout
        grey, rescaled = self.photometric.startswith("MONOCHROME"), False
        with reading(self.path):
            if grey and not self.syntax.is_compressed and self.offset and allocated in (8, 16, 32):
                dtype = f"{'<' if self.syntax.is_little_endian else '>'}{'i' if signed else 'u'}{allocated // 8}"
                array = np.fromfile(self.path, dtype, self.frames * rows * columns, offset=self.offset)
                if stored < allocated:  # the unused high bits may hold anything
                    array <<= allocated - stored
                    array >>= allocated - stored
            elif grey and self.syntax.is_compressed and self.syntax != RLELossless:
                rescaled = self.frames == 1 and self.photometric == "MONOCHROME2"
                array = _decode_with_itk(self.path) if rescaled else self._decode_bare()
            elif get_decoder(self.syntax).is_available:
                file = pydicom.dcmread(self.path, force=True)
                file.file_meta.TransferSyntaxUID = self.syntax
                array = apply_color_lut(pixel_array(file), file) if samples == 1 and not grey else pixel_array(file)
            else:
                raise InputError(f"{self.path} is in colour, compressed as {self.syntax.name}; export it uncompressed")
            return array.reshape(self.frames, rows, columns, *array.shape[-1:] * (not grey)), rescaled

    def _decode_bare(self) -> np.ndarray:
        """ITK would scale all frames by one slope, and invert MONOCHROME1. So it gets a file of pixels alone."""
        file, bare = pydicom.dcmread(self.path, force=True), pydicom.Dataset()
        for keyword in (*_LAYOUT, "HighBit", "PixelData"):
            bare[keyword] = file[keyword]
        bare.PhotometricInterpretation, bare.NumberOfFrames = "MONOCHROME2", self.frames
        bare.SOPClassUID, bare.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "2.25.1"
        bare.file_meta = pydicom.dataset.FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = self.syntax
        with tempfile.TemporaryDirectory() as scratch:
            bare.save_as(Path(scratch, "pixels.dcm"), enforce_file_format=True)
            return _decode_with_itk(Path(scratch, "pixels.dcm"))


def _decode_with_itk(path: Path) -> np.ndarray:
    """ITK has the JPEG codecs that pydicom leaves to other packages."""
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Pixels
    index: int
    """Its place among the frames of its file."""
    instance: tuple[Any, ...]
    """Equal for copies of one frame."""
    series: tuple[int, str]
    """The series' number and UID."""
    modality: str | None
    description: str
    position: np.ndarray
    steps: np.ndarray
    """The world steps from row to row and from column to column, shaped (2, 3)."""
    acquisition: tuple[Any, ...]
    """What tells apart frames at one position: time, echo and kind of image."""
    number: int
    slope: float
    intercept: float
    fault: str
    """Why it cannot be used, if so."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.layout[:2]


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
            tuple(int(_value(file, keyword, known)) for keyword in _LAYOUT),
        )
        check_size(path, (pixels.frames, *pixels.layout[:2]))
        if pixels.frames > MAX_FRAMES:
            raise InputError(f"{path} claims {pixels.frames:,} frames, and the limit is {MAX_FRAMES:,}; split it")
        return [_frame(file, pixels, index, known) for index in range(pixels.frames)]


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

    cosines = np.fromiter(value("ImageOrientationPatient", "PlaneOrientationSequence", [1, 0, 0, 0, 1, 0]), float)
    spacing = np.fromiter(
        value("PixelSpacing", "PixelMeasuresSequence") or value("ImagerPixelSpacing", "", [1, 1]), float
    )
    position = np.fromiter(value("ImagePositionPatient", "PlanePositionSequence", [0, 0, 0]), float, 3)
    kind = tuple(value("FrameType", "MRImageFrameTypeSequence") or value("ImageType", "", ()))
    number = int(value("InstanceNumber", "", 0))
    fault = ""
    if "MOSAIC" in kind:
        fault = "its slices are tiled in a Siemens mosaic"
    elif not groups and (value("GridFrameOffsetVector") or value("SliceVector")):
        fault = "its frames have no positions of their own"
    return Frame(
        pixels=pixels,
        index=index,
        instance=(value("SOPInstanceUID", "", pixels.path), number, index, *position),
        series=(int(value("SeriesNumber", "", 0)), str(value("SeriesInstanceUID"))),
        modality=value("Modality"),
        description=" ".join(str(value("SeriesDescription", "", "")).split()),
        position=position,
        steps=cosines.reshape(2, 3)[::-1] * spacing[:, None],
        acquisition=(
            float(value("TemporalPositionIndex", "FrameContentSequence") or value("TemporalPositionIdentifier", "", 0)),
            float(value("EffectiveEchoTime", "MREchoSequence") or value("EchoTime", "", 0)),
            kind,
            int(value("AcquisitionNumber", "", 0)),
        ),
        number=number,
        slope=float(value("RescaleSlope", "PixelValueTransformationSequence", 1)),
        intercept=float(value("RescaleIntercept", "PixelValueTransformationSequence", 0)),
        fault=fault,
    )
