"""A warped image as a derived series in the fixed scan's frame of reference, in the moving scan's units."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import BaseTag, Tag

from napari_mmreg.geometry import Image, Transform
from napari_mmreg.io.clinical.objects import items, text
from napari_mmreg.io.clinical.writing.encoding import code, dataset, decimals, put
from napari_mmreg.io.clinical.writing.originals import (
    MAKER,
    RESEARCH,
    Original,
    copied,
    header_of,
    new_uid,
    plane_attributes,
)
from napari_mmreg.parallel import check_cancelled

_CT, _MR, _PET = uid.CTImageStorage, uid.MRImageStorage, uid.PositronEmissionTomographyImageStorage
_CAPTURE = uid.SecondaryCaptureImageStorage
_IMAGE_TYPES = {_CT: "DERIVED\\SECONDARY\\AXIAL", _MR: "DERIVED\\SECONDARY\\OTHER", _PET: "DERIVED\\PRIMARY"}
_REQUIRED = {
    _CT: dict.fromkeys(("KVP", "AcquisitionNumber", "PatientPosition")),
    _MR: {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"))
    | {"PatientPosition": None},
    _CAPTURE: {"ConversionType": "WSD", "PatientOrientation": None},
}
"""What each class must have, for a source that is of another class and so lacks it."""


def _tags(keywords: str) -> set[BaseTag]:
    return set(map(Tag, keywords.split()))


_ACQUISITION_GROUPS = 0x0018, 0x0054
_OUTDATED = _tags(
    "SliceThickness SpacingBetweenSlices PatientPosition GantryDetectorTilt GantryDetectorSlew TableHeight "
    "ReconstructionDiameter ReconstructionTargetCenterPatient DataCollectionCenterPatient AcquisitionMatrix "
    "InPlanePhaseEncodingDirection DiffusionGradientOrientation DiffusionGradientDirectionSequence "
    "DiffusionBMatrixSequence SoftwareVersions DeviceSerialNumber ContributingEquipmentSequence ContentQualification"
)
"""Of those groups: what describes the old voxels, or the device that made the file."""
_KEPT = _tags(
    "AcquisitionDate AcquisitionTime AcquisitionNumber Laterality CorrectedImage WindowCenter WindowWidth "
    "BurnedInAnnotation LossyImageCompression LossyImageCompressionRatio LossyImageCompressionMethod"
)
_FOR_SUV = _tags("SeriesDate SeriesTime PatientWeight PatientSize")
"""A PET's activity is corrected to its series' time, and an SUV needs the body as it was on that day."""
_COUNTS = "NumberOfTimeSlices", "NumberOfTimeSlots", "NumberOfRRIntervals"
_POSTURE = "PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"


def slices(
    warped: Image, whole: bool, transform: Transform, fixed: Original, moving: Original | None
) -> Iterator[Dataset]:
    """One file for each slice. With `whole`, values are rounded to whole numbers, as the moving scan's were."""
    source = moving.header if moving else Dataset()
    modality = text(source, "Modality")
    same_class = source.get("SOPClassUID") in _IMAGE_TYPES
    sop_class = source.SOPClassUID if same_class else {"CT": _CT, "MR": _MR}.get(modality, _CAPTURE)
    modality = modality if modality in ("CT", "MR", "PT", "NM", "US") else "OT"
    values = warped.grey().array
    low, high = (float(end(values, where=np.isfinite(values), initial=0)) for end in (np.min, np.max))
    dtype, slope = _scaling(low, high, whole and sop_class != _PET)

    common = fixed.derive(sop_class, modality, f"Registered {modality}", 9001)
    common.update(_description(warped, sop_class, dtype))
    if sop_class != _MR or slope != 1:
        common.RescaleIntercept, common.RescaleSlope = 0, decimals(slope)
    if (units := _units(source)) or sop_class == _CAPTURE:
        common.RescaleType = units or "US"
    if position := text(fixed.header, "PatientPosition"):
        common.PatientPosition = position
    if moving and source.get("StudyInstanceUID"):
        related = dataset(SeriesInstanceUID=moving.series_uid, PurposeOfReferenceCodeSequence=[])
        related.StudyInstanceUID = source.StudyInstanceUID
        common.RelatedSeriesSequence = [related]

    @cache
    def acquisition(index: int) -> Dataset:
        return _acquisition(header_of(moving.frames[index]), fixed.header) if moving and same_class else Dataset()

    grid = warped.grid
    for index, nearest in enumerate(_nearest_slices(warped, transform, moving)):
        check_cancelled()
        file = dataset(**_REQUIRED.get(sop_class, {}))
        file.update(common)
        file.update(acquisition(nearest))
        if "BodyPartExamined" not in file and "Laterality" not in file:
            file.Laterality = None
        if sop_class == _PET:
            file.update(dataset(NumberOfSlices=len(values), ImageIndex=index + 1))
            if "PatientPosition" in file and "PatientPosition" not in source:  # its code sequences stand for it
                del file.PatientPosition
        corner = decimals(grid.to_world(np.array([index, 0, 0])))
        file.update(dataset(SOPInstanceUID=new_uid(), InstanceNumber=index + 1, ImagePositionPatient=corner))
        plane = np.nan_to_num(values[index], nan=low, posinf=high, neginf=low) / slope
        put(file, "PixelData", np.rint(plane).astype(dtype).tobytes())
        yield file


def _scaling(low: float, high: float, whole: bool) -> tuple[str, float]:
    """The 16-bit type and the slope. There is no intercept, as PET allows none (PS3.3, C.8.9.4)."""
    if whole and -(2**15) <= low <= high < 2**15 - 0.5:
        return "<i2", 1.0
    if whole and 0 <= low <= high < 2**16 - 0.5:
        return "<u2", 1.0
    return "<i2", float(f"{max(-low, high) / 32766 or 1:.7g}")


def _description(warped: Image, sop_class: str, dtype: str) -> Dataset:
    cosines, spacing_mm, step_mm = map(decimals, plane_attributes(warped.grid))
    return dataset(
        ImageType=_IMAGE_TYPES.get(uid.UID(sop_class), "DERIVED\\SECONDARY"),
        DerivationDescription=f"Resampled by {MAKER} through a registration, {RESEARCH}",
        DerivationCodeSequence=code("113085", "DCM", "Spatial resampling"),
        ImageOrientationPatient=cosines,
        PixelSpacing=spacing_mm,
        SliceThickness=step_mm,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME1" if warped.inverted and sop_class != _PET else "MONOCHROME2",
        Rows=warped.grid.shape[1],
        Columns=warped.grid.shape[2],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(dtype == "<i2"),
    )


def _units(source: Dataset) -> str:
    """Of the rescaled values, where a source names them outside PET's own attribute."""
    groups = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
    holders = [source, *(one for group in groups for one in items(source, group, "PixelValueTransformationSequence"))]
    mapped = items(source, groups[0], "RealWorldValueMappingSequence", "MeasurementUnitsCodeSequence")
    named = [text(source, "DoseUnits"), *(text(holder, "RescaleType") for holder in holders)]
    named += [text(unit, "CodeValue") for unit in mapped if source.get("Modality") == "PT"]
    return next((name for name in named if name not in ("", "US")), "")


def _nearest_slices(warped: Image, transform: Transform, moving: Original | None) -> list[int]:
    """For each new slice, the moving slice that its middle comes from. Times and decay differ between bed positions."""
    count, rows, columns = warped.grid.shape
    if moving is None:
        return [0] * count
    middles = warped.grid.to_world(np.array([(index, rows / 2, columns / 2) for index in range(count)]))
    heights = moving.grid.to_index(transform.map_points(middles))[:, 0]
    return np.abs(heights[:, None] - moving.heights).argmin(1).tolist()


def _acquisition(header: Dataset, fixed: Dataset) -> Dataset:
    """How the values were measured, and nothing else of the moving scan."""
    kept = _KEPT | _FOR_SUV if header.SOPClassUID == _PET else _KEPT
    file = copied(header, lambda tag: tag in kept or (tag.group in _ACQUISITION_GROUPS and tag not in _OUTDATED))
    if header.SOPClassUID == _PET:
        file.update(dataset(**{keyword: 1 for keyword in _COUNTS if keyword in file}))
        if "DYNAMIC" not in text(header, "SeriesType"):
            file.pop(Tag("NumberOfTimeSlices"), None)
        if text(header, "PatientPosition") != text(fixed, "PatientPosition"):
            file.update(dataset(**{keyword: [] for keyword in _POSTURE}))
        for tag in (0x70530010, 0x70531000, 0x70531009):  # Philips' factors from counts to SUV and to activity
            if tag in header and "philips" in str(header[0x70530010].value).lower():
                file.add(header[tag])
    return file
