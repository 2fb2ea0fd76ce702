"""The frames of one DICOM file: where each lies, and its pixels. Nothing about the patient is read."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels import get_decoder, pixel_array
from pydicom.uid import UID, SecondaryCaptureImageStorage

from napari_mmreg.errors import InputError
from napari_mmreg.io.source import check_size, reading

SUFFIXES = (".dcm", ".ima")

_PIXEL_MODULE = ("Rows", "Columns", "SamplesPerPixel", "PlanarConfiguration", "NumberOfFrames", "PixelRepresentation")
_BITS = ("BitsAllocated", "BitsStored", "HighBit")


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    index: int
    """Its place among the frames of its file."""
    instance: tuple[Any, ...]
    """Equal for copies of one frame."""
    series: tuple[int, str]
    """The series' number and UID."""
    modality: str | None
    description: str
    shape: tuple[int, int]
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


def read_frames(path: Path) -> list[Frame]:
    """The file's frames, from its header. A file that is no DICOM image has none."""
    with reading(path):
        if not (is_dicom(path) or path.suffix.lower() in SUFFIXES):
            return []
        file = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "Rows" not in file:
            kind = UID(file.file_meta.get("MediaStorageSOPClassUID") or file.get("SOPClassUID") or "")
            if not kind or "Image Storage" in kind.name:
                raise InputError(f"{path} is truncated: it ends before its image; copy it again, or remove it")
            return []
        count = int(file.get("NumberOfFrames") or 1)
        check_size(path, (count, file.Rows, file.Columns))
        if count > 100_000:
            raise InputError(f"{path} claims {count:,} frames, and the limit is 100,000; its header may be damaged")
        return [_frame(path, file, index) for index in range(count)]


def _frame(path: Path, file: pydicom.Dataset, index: int) -> Frame:
    # An enhanced file keeps geometry in functional groups: a frame's own, then those that all frames share.
    groups = [file.PerFrameFunctionalGroupsSequence[index]] if "PerFrameFunctionalGroupsSequence" in file else []
    groups += file.get("SharedFunctionalGroupsSequence") or []

    def value(keyword: str, sequence: str = "", default: Any = None) -> Any:
        holder = next((group[sequence][0] for group in groups if sequence and group.get(sequence)), file)
        found = holder.get(keyword)
        return default if found is None or found == "" else found

    cosines = np.array(value("ImageOrientationPatient", "PlaneOrientationSequence", [1, 0, 0, 0, 1, 0]), float)
    spacing = np.array(value("PixelSpacing", "PixelMeasuresSequence") or value("ImagerPixelSpacing", "", [1, 1]), float)
    position = np.array(value("ImagePositionPatient", "PlanePositionSequence", [0, 0, 0]), float)
    kind = tuple(value("FrameType", "MRImageFrameTypeSequence") or value("ImageType", "", ()))
    number = int(value("InstanceNumber", "", 0))
    fault = ""
    if "MOSAIC" in kind:
        fault = "its slices are tiled in a Siemens mosaic"
    elif not groups and ("GridFrameOffsetVector" in file or "SliceVector" in file):
        fault = "its frames have no positions of their own"
    return Frame(
        path=path,
        index=index,
        instance=(value("SOPInstanceUID", "", path), number, index, *position),
        series=(int(value("SeriesNumber", "", 0)), str(value("SeriesInstanceUID"))),
        modality=value("Modality"),
        description=" ".join(str(value("SeriesDescription", "", "")).split()),
        shape=(file.Rows, file.Columns),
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


def read_pixels(path: Path) -> np.ndarray:
    """The stored values of all the file's frames, shaped (frames, rows, columns[, 3])."""
    with reading(path):
        file = pydicom.dcmread(path, force=True)
        syntax = file.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian).value
        if syntax.is_compressed and file.SamplesPerPixel == 1 and syntax != pydicom.uid.RLELossless:
            array = _decode_with_itk(file)
        elif get_decoder(syntax).is_available:
            array = pixel_array(file)
        else:
            raise InputError(f"{path} is a colour image compressed as {syntax.name}; export it uncompressed")
        if file.PhotometricInterpretation == "PALETTE COLOR":
            array = pydicom.pixels.apply_color_lut(array, file)
        colour = file.SamplesPerPixel > 1 or file.PhotometricInterpretation == "PALETTE COLOR"
        return array.reshape(-1, file.Rows, file.Columns, *array.shape[-1:] * colour)


def _decode_with_itk(file: pydicom.Dataset) -> np.ndarray:
    """ITK has the JPEG codecs, but would scale all frames by one slope. So it gets a file with only the pixels."""
    import SimpleITK as sitk

    bare = pydicom.Dataset()
    for keyword in (*_PIXEL_MODULE, *_BITS, "PixelData"):
        if keyword in file or keyword == "PixelData":
            bare[keyword] = file[keyword]
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = SecondaryCaptureImageStorage, "2.25.1"
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = file.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as scratch:
        bare.save_as(Path(scratch, "pixels.dcm"), enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(Path(scratch, "pixels.dcm")), imageIO="GDCMImageIO"))
