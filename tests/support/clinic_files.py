"""DICOM as a clinic sends it, written with pydicom alone, and the programs that judge what we send back."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

import napari_mmreg as mmreg

AXIAL, FEET_FIRST, OBLIQUE = [1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, 1, 0], [0.8, 0.6, 0, -0.48, 0.64, 0.6]
SHAPE = (9, 27, 31)  # a frame's bits do not fill whole bytes

_MODALITIES = {
    "CT": {"SOPClassUID": uid.CTImageStorage, "KVP": 120, "RescaleSlope": 1, "RescaleIntercept": -1024},
    "MR": {"SOPClassUID": uid.MRImageStorage, "ScanningSequence": "GR", "SequenceVariant": "SP", "EchoTime": 4}
    | {"ScanOptions": None, "MRAcquisitionType": "3D", "RepetitionTime": 9, "EchoTrainLength": 1},
    "PT": {"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "RescaleIntercept": 0, "Units": "BQML"}
    | {"ImageType": ["ORIGINAL", "PRIMARY"], "SeriesDate": "20200102", "SeriesTime": "101500", "CollimatorType": None}
    | {"CountsSource": "EMISSION", "SeriesType": ["STATIC", "IMAGE"], "DecayCorrection": "START", "DecayFactor": 1.1}
    | {"CorrectedImage": ["DECY", "ATTN"], "FrameReferenceTime": 0, "ActualFrameDuration": 60000}
    | {"RadiopharmaceuticalInformationSequence": [], "AcquisitionDate": "20200102", "AcquisitionTime": "101500"}
    | {"PatientOrientationCodeSequence": [], "PatientGantryRelationshipCodeSequence": [], "NumberOfSlices": 9},
}


def dataset(**fields):
    result = pydicom.Dataset()
    result.update(fields)
    return result


def save(file, path):
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.save_as(path, enforce_file_format=True)
    return path


@dataclass
class Series:
    folder: Path
    files: list[pydicom.Dataset]

    def read(self):
        return mmreg.read_image(self.folder, notify=lambda note: None)

    def world(self, index, rows_and_columns):
        """PS3.3, C.7.6.2.1.1."""
        file = self.files[index]
        along_row, along_column = np.reshape(file.ImageOrientationPatient, (2, 3))
        steps = np.array([along_column, along_row]) * np.array(file.PixelSpacing)[:, None]
        return np.array(file.ImagePositionPatient) + np.array(rows_and_columns) @ steps


def write_series(folder, modality="CT", *, cosines=AXIAL, heights=None, tilt=0, stored=None, **fields):
    """A blob with some noise, in slices 2.5 mm apart."""
    folder.mkdir(parents=True)
    heights = 2.5 * np.arange(SHAPE[0]) if heights is None else heights
    if stored is None:
        z, y, x = np.indices((len(heights), *SHAPE[1:]))
        blob = 1500 * np.exp(-((z - 4) ** 2 / 12 + (y - 12) ** 2 / 50 + (x - 16) ** 2 / 90))
        stored = blob + 400 * (abs(x - 10) < 3) + np.random.default_rng(0).uniform(0, 40, z.shape)
    row, column = np.reshape(cosines, (2, 3))
    shared = {
        "SpecificCharacterSet": "ISO_IR 100",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL" if modality == "CT" else "OTHER"],
        **{"PatientName": "Identifying^Näme", "PatientID": "ID-77123", "PatientBirthDate": "19500304"},
        **{"PatientSex": "O", "PatientWeight": 70, "StudyID": "1", "AccessionNumber": "ACC-5512"},
        **{"StudyDate": "20200102", "StudyTime": "100000", "ReferringPhysicianName": None, "Manufacturer": "Maker"},
        **{name: uid.generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        **{"Modality": modality, "SeriesNumber": 1, "BodyPartExamined": "ABDOMEN", "PositionReferenceIndicator": None},
        **{"ImageOrientationPatient": cosines, "PixelSpacing": [1.25, 0.75], "SliceThickness": 2.5},
        **({} if modality == "PT" else {"PatientPosition": "FFS" if cosines == FEET_FIRST else "HFS"}),
        "AcquisitionNumber": 1,
        **_MODALITIES[modality],
    }
    files = []
    for index, (height, plane) in enumerate(zip(heights, stored, strict=True)):
        position = [-11, -17, -9] + height * (np.cross(row, column) + tilt * column)
        file = dataset(**shared, InstanceNumber=index + 1, ImagePositionPatient=position.round(4).tolist())
        file.set_pixel_data(plane.astype(np.int16), "MONOCHROME2", 16)
        if modality == "PT":
            file.update({"RescaleSlope": round(31.7 + index, 1), "ImageIndex": index + 1})
        file.update(fields)
        files.append(file)
        save(file, folder / f"{index}.dcm")
    return Series(folder, files)


def box(top, left, bottom, right):
    """A ring around the pixels [top:bottom, left:right]."""
    return np.array([[top, left], [top, right], [bottom, right], [bottom, left]]) - 0.5


def write_structure_set(path, series, structures, numbers=None):
    """`structures` has, for each name, contours: (slice, ring) or (type, world points)."""
    first, frame = series.files[0], series.files[0].FrameOfReferenceUID
    images = [
        dataset(ReferencedSOPClassUID=file.SOPClassUID, ReferencedSOPInstanceUID=file.SOPInstanceUID)
        for file in series.files
    ]
    study = dataset(
        RTReferencedSeriesSequence=[dataset(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images)]
    )
    file = dataset(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        PatientID=first.PatientID,
        ReferencedFrameOfReferenceSequence=[dataset(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )
    for number, (name, contours) in zip(numbers or range(1, 999), structures.items(), strict=False):
        drawn = [
            (at, ring) if isinstance(at, str) else ("CLOSED_PLANAR", series.world(at, ring)) for at, ring in contours
        ]
        items = [
            dataset(ContourGeometricType=kind, ContourData=np.round(points, 3).ravel().tolist())
            for kind, points in drawn
        ]
        file.StructureSetROISequence.append(
            dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        file.ROIContourSequence.append(
            dataset(ReferencedROINumber=number, ROIDisplayColor=[255, number % 256, 51], ContourSequence=items)
        )
        kind = "EXTERNAL" if name == "Body" else "ORGAN"
        file.RTROIObservationsSequence.append(dataset(ReferencedROINumber=number, RTROIInterpretedType=kind))
    return save(file, path)


def anatomy():
    """Contours, and the voxels that they hold: a body around all, a hole with an island, two pieces, and a gap."""
    contours = {
        "Body": [(index, box(1, 1, 26, 30)) for index in range(9)],
        "Läsion": [(index, box(8, 12, 14, 20)) for index in (2, 3, 6)],
        "Bowel": [
            (4, box(4, 4, 20, 16)),
            (4, box(7, 7, 17, 13)),
            (4, box(10, 9, 13, 11)),
            (4, box(22, 20, 25, 27)),
            (3, box(4, 4, 20, 16)),
        ],
    }
    masks = {name: np.zeros(SHAPE, bool) for name in contours}
    masks["Body"][:, 1:26, 1:30] = masks["Läsion"][[2, 3, 6], 8:14, 12:20] = masks["Bowel"][3:5, 4:20, 4:16] = True
    masks["Bowel"][4, 7:17, 7:13] = False
    masks["Bowel"][4, 10:13, 9:11] = masks["Bowel"][4, 22:25, 20:27] = True
    return contours, masks


def masks_of(labels):
    return {name: labels.mask(label) for label, name in labels.names.items()}


def assert_same_masks(found, expected):
    assert found.keys() == expected.keys()
    for name, mask in expected.items():
        assert np.array_equal(found[name], mask), name


def judge(program, *words):
    """What another project's program prints. scripts/setup installs these wherever there is apt."""
    if not shutil.which(program):
        (pytest.fail if shutil.which("apt-get") else pytest.skip)(f"{program} is missing; run scripts/setup test")
    done = subprocess.run([program, *map(str, words)], capture_output=True, text=True, errors="replace", timeout=120)
    return done.stdout + done.stderr


def dciodvfy_errors(path):
    return set(re.findall(r"^.*\b(?:Error|Abort) - .*$", judge("dciodvfy", path), re.MULTILINE))
