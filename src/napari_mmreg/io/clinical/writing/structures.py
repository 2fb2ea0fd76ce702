"""Labels as an RT structure set (PS3.3, A.19) and as a binary segmentation (A.51)."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pydicom import Dataset, uid

from napari_mmreg.errors import InputError
from napari_mmreg.io.clinical import polygons
from napari_mmreg.io.clinical.placing import ON_PLANE
from napari_mmreg.io.clinical.segmentations import OWN_ID
from napari_mmreg.io.clinical.writing.encoding import (
    code,
    dataset,
    decimals,
    element,
    encoded,
    long_string,
    put,
    sequence,
)
from napari_mmreg.io.clinical.writing.originals import (
    MAKER,
    RESEARCH,
    Original,
    new_uid,
    plane_attributes,
    with_content,
    with_references,
)
from napari_mmreg.io.labels import Labels
from napari_mmreg.io.overlaps import Piece
from napari_mmreg.parallel import check_cancelled

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # as planning systems refer to a study
_MOST_BYTES = 2**32 - 2


def _legend(labels: Labels, pieces: Iterable[Piece]) -> dict[int, tuple[str, list[int]]]:
    """The name and the 8-bit colour of every structure, the empty ones too."""
    ids = sorted({piece.label for piece in pieces} | labels.names.keys() - {0})
    return {
        label: (
            long_string(labels.names.get(label, "")) or f"label {label}",
            [round(255 * min(max(part, 0), 1)) for part in labels.colour(label)],
        )
        for label in ids
    }


def structure_set(labels: Labels, pieces: Sequence[Piece], scan: Original, kinds: Mapping[str, str]) -> Dataset:
    """`pieces` are those of the labels, which are on the scan's grid. `kinds` has ROI types, such as PTV, by name."""
    file, legend = scan.derive(uid.RTStructureSetStorage, "RTSTRUCT", "Contours", 9002), _legend(labels, pieces)
    series = dataset(SeriesInstanceUID=scan.series_uid, ContourImageSequence=[*map(scan.reference, scan.frames)])
    study = dataset(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=file.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    file.update(
        dataset(
            OperatorsName=None,
            StructureSetLabel="RESEARCH",
            StructureSetName=f"Derived by {MAKER}, {RESEARCH}",
            StructureSetDate=file.InstanceCreationDate,
            StructureSetTime=file.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                dataset(FrameOfReferenceUID=file.FrameOfReferenceUID, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                dataset(
                    ROINumber=label,
                    ReferencedFrameOfReferenceUID=file.FrameOfReferenceUID,
                    ROIName=name,
                    ROIGenerationAlgorithm="SEMIAUTOMATIC",
                )
                for label, (name, _) in legend.items()
            ],
            RTROIObservationsSequence=[
                dataset(
                    ObservationNumber=label,
                    ReferencedROINumber=label,
                    RTROIInterpretedType=kinds.get(name),
                    ROIInterpreter=None,
                )
                for label, (name, _) in legend.items()
            ],
        )
    )
    outlines = {label: dataset(ReferencedROINumber=label, ROIDisplayColor=rgb) for label, (_, rgb) in legend.items()}
    heads = [
        encoded(ContourImageSequence=[image], ContourGeometricType="CLOSED_PLANAR")
        for image in series.ContourImageSequence
    ]
    for piece in pieces:
        check_cancelled()
        if contours := _contours(piece, scan, heads):
            put(outlines[piece.label], "ContourSequence", sequence(contours))
    file.ROIContourSequence = [*outlines.values()]
    return file


def _contours(piece: Piece, scan: Original, heads: Sequence[bytes]) -> list[bytes]:
    """On the slices that the files hold, which in an uneven series are not the grid's."""
    number = f"%.{3 + max(0, math.floor(-math.log10(scan.grid.spacing_mm.min())))}f\\"
    corner, contours = [axis.start for axis in piece.box[1:]], []
    for frame, head, index in zip(scan.frames, heads, np.rint(scan.heights) - piece.box[0].start, strict=True):
        for ring in polygons.trace(piece.mask[int(index)]) if 0 <= index < len(piece.mask) else ():
            values = (frame.position + (ring + corner) @ frame.steps).ravel().tolist()
            count = element("NumberOfContourPoints", b"%d" % len(ring))
            contours.append(head + count + element("ContourData", (number * len(values) % (*values,))[:-1].encode()))
    return contours


def segmentation(labels: Labels, pieces: Sequence[Piece], scan: Original) -> Dataset:
    """highdicom's own writer wants a whole volume for each segment that overlaps: 1.6 GB for 30 on a large CT."""
    file, legend = scan.derive(uid.SegmentationStorage, "SEG", "Segments", 9003), _legend(labels, pieces)
    numbers = {label: number for number, label in enumerate(legend, 1)}
    frames = [(piece, at) for piece in pieces for at in np.flatnonzero(piece.mask.any((1, 2))).tolist()]
    _, rows, columns = scan.grid.shape
    if len(frames) * rows * columns // 8 > _MOST_BYTES or len(legend) >= 2**16:
        raise InputError(f"{labels.name} has {len(legend):,} structures, more than one DICOM file holds; export fewer")
    cosines, spacing_mm, step_mm = map(decimals, plane_attributes(scan.grid))
    organisation = new_uid()
    with_content(file, "RESEARCH", f"Derived by {MAKER}, {RESEARCH}")
    with_references(file, [scan])
    file.update(
        dataset(
            ImageType=["DERIVED", "PRIMARY"],
            SegmentationType="BINARY",
            SegmentsOverlap="YES" if labels.overlaps else "NO",
            SegmentSequence=[_segment(numbers[label], label, *about) for label, about in legend.items()],
            LossyImageCompression="01" if scan.header.get("LossyImageCompression") == "01" else "00",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            NumberOfFrames=len(frames),
            Rows=rows,
            Columns=columns,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            PixelRepresentation=0,
            DimensionOrganizationSequence=[dataset(DimensionOrganizationUID=organisation)],
            DimensionIndexSequence=[
                dataset(DimensionOrganizationUID=organisation, DimensionIndexPointer=key, FunctionalGroupPointer=group)
                for key, group in (
                    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
                    ("ImagePositionPatient", "PlanePositionSequence"),
                )
            ],
            SharedFunctionalGroupsSequence=[
                dataset(
                    PlaneOrientationSequence=[dataset(ImageOrientationPatient=cosines)],
                    PixelMeasuresSequence=[
                        dataset(PixelSpacing=spacing_mm, SliceThickness=step_mm, SpacingBetweenSlices=step_mm)
                    ],
                )
            ],
        )
    )
    put(file, "PerFrameFunctionalGroupsSequence", _frame_groups(frames, numbers, scan))
    put(file, "PixelData", _packed(frames, (rows, columns)))
    return file


def _segment(number: int, label: int, name: str, rgb: list[int]) -> Dataset:
    from highdicom.color import CIELabColor

    return dataset(
        SegmentNumber=number,
        SegmentLabel=name,
        SegmentDescription=f"{OWN_ID}{label}",
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName=MAKER,
        SegmentedPropertyCategoryCodeSequence=code("85756007", "SCT", "Tissue"),
        SegmentedPropertyTypeCodeSequence=code("85756007", "SCT", "Tissue"),
        RecommendedDisplayCIELabValue=[*CIELabColor.from_rgb(*rgb).value],
    )


def _frame_groups(frames: Sequence[tuple[Piece, int]], numbers: Mapping[int, int], scan: Original) -> bytes:
    slices = sorted({piece.box[0].start + at for piece, at in frames})
    heights, derivations, positions = scan.heights, {}, {}
    for index in slices:
        nearest = int(np.abs(heights - index).argmin())
        source = scan.reference(scan.frames[nearest])
        source.PurposeOfReferenceCodeSequence = code("121322", "DCM", "Source image for image processing operation")
        source.SpatialLocationsPreserved = "YES" if abs(heights[nearest] - index) < ON_PLANE else "NO"
        derivation = dataset(SourceImageSequence=[source], DerivationCodeSequence=code("113076", "DCM", "Segmentation"))
        derivations[index] = encoded(DerivationImageSequence=[derivation])
        position = decimals(scan.grid.to_world(np.array([index, 0, 0])))
        positions[index] = encoded(PlanePositionSequence=[dataset(ImagePositionPatient=position)])
    segments = {
        label: encoded(SegmentIdentificationSequence=[dataset(ReferencedSegmentNumber=number)])
        for label, number in numbers.items()
    }
    ranks = [{key: rank for rank, key in enumerate(keys, 1)} for keys in ({one.label: 0 for one, _ in frames}, slices)]
    groups = []
    for piece, at in frames:
        index = piece.box[0].start + at
        values = element("DimensionIndexValues", np.array([ranks[0][piece.label], ranks[1][index]], "<u4").tobytes())
        content = element("FrameContentSequence", sequence([values]))
        groups.append(derivations[index] + content + positions[index] + segments[piece.label])
    return sequence(groups)


def _packed(frames: Sequence[tuple[Piece, int]], shape: tuple[int, int]) -> bytes:
    """Frames follow each other bit by bit (PS3.5, 8.1.1), so eight of them fill whole bytes."""
    chunks = []
    for start in range(0, len(frames), 8):
        check_cancelled()
        planes = np.zeros((len(frames[start : start + 8]), *shape), bool)
        for plane, (piece, at) in zip(planes, frames[start : start + 8], strict=True):
            plane[piece.box[1:]] = piece.mask[at]
        chunks.append(np.packbits(planes, bitorder="little").tobytes())
    return b"".join([*chunks, bytes(sum(map(len, chunks)) % 2)])
