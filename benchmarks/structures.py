"""Time writing and reading 30 structures on a 512×512×200 CT: python benchmarks/structures.py

A body outline holds 29 bumpy structures, many of which overlap. Two of them have dozens of holes on each slice.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pydicom.examples
from timing import HEADER, measure

import napari_mmreg as mmreg
from napari_mmreg.io.overlaps import Piece, Regions
from napari_mmreg.workflows.runs.dicom_export import save_labels_as_dicom

SHAPE = (200, 512, 512)


def write_series(folder: Path) -> None:
    folder.mkdir()
    file = pydicom.dcmread(pydicom.examples.get_path("ct"))
    file.set_pixel_data(np.tile(file.pixel_array, (4, 4)), "MONOCHROME2", 16)
    for number in range(SHAPE[0]):
        file.ImagePositionPatient, file.SOPInstanceUID = [-160, -170, 2 * number], pydicom.uid.generate_uid()
        file.save_as(folder / f"{number}.dcm")


def blob(label: int, centre: np.ndarray, radii: np.ndarray, *, holes: bool = False) -> Piece:
    box = tuple(slice(max(int(at - r), 0), min(int(at + r), n)) for at, r, n in zip(centre, radii, SHAPE, strict=True))
    z, y, x = (axis.astype(np.float32) for axis in np.ogrid[box])
    distance = sum(
        ((axis - at) / r) ** 2 for axis, at, r in zip((z, y, x), centre.tolist(), radii.tolist(), strict=True)
    )
    mask = distance < 0.9 + 0.1 * np.sin(x / 9 + z / 7) * np.sin(y / 11)
    return Piece(label, box, mask & (np.sin(x / 4 + z / 9) * np.sin(y / 5) < 0.9) if holes else mask)


def structures(scan: mmreg.Image) -> mmreg.Labels:
    rng = np.random.default_rng(0)
    pieces = [blob(1, np.array([100, 256, 256]), np.array([400, 170, 230]))]
    pieces += [blob(2 + n, np.array([130, 240, 160 + 190 * n]), np.array([60, 100, 75]), holes=True) for n in (0, 1)]
    pieces += [blob(n, rng.uniform([40, 180, 140], [160, 330, 370]), rng.uniform(15, 70, 3)) for n in range(4, 31)]
    names = {piece.label: f"structure {piece.label}" for piece in pieces}
    return mmreg.Labels.of_regions(Regions.of_pieces(SHAPE, pieces), scan, "labels", names, {})


def main(folder: Path) -> None:
    write_series(folder / "ct")
    (source,) = mmreg.list_images(folder / "ct")
    labels = structures(scan := source.read())

    def write() -> list[Path]:
        shutil.rmtree(folder / "out", ignore_errors=True)
        return save_labels_as_dicom(labels, source, scan, folder / "out")

    def agreement(found: mmreg.Labels) -> str:
        pairs = zip(found.regions().pieces(), labels.regions().pieces(), strict=True)
        return "identical" if all(a.box == b.box and np.array_equal(a.mask, b.mask) for a, b in pairs) else "DIFFERENT"

    print(HEADER)
    paths = measure("write both forms", write, lambda paths: ", ".join(f"{p.stat().st_size >> 20} MB" for p in paths))
    for path in paths:
        measure(f"read {path.name}", lambda path=path: mmreg.read_labels(path, like=scan), agreement)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
