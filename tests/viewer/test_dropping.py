import numpy as np
import pydicom
import pytest


def write_series(folder, number, **fields):
    paths = [folder / f"{number}-{z}.dcm" for z in range(4)]
    for z, path in enumerate(paths):
        file = pydicom.Dataset()
        file.set_pixel_data(np.arange(48, dtype=np.uint16).reshape(6, 8) + z, "MONOCHROME2", 16)
        file.update({"SOPClassUID": pydicom.uid.CTImageStorage, "SeriesInstanceUID": f"1.{number}", "Modality": "CT"})
        file.update({"ImagePositionPatient": [0, 0, 2 * z], "PixelSpacing": [1, 1], **fields})
        file.save_as(path, enforce_file_format=True)
    return paths


@pytest.mark.parametrize("stack", [False, True])
def test_dropped_slices_open_as_one_layer_for_each_series(viewer, tmp_path, stack):
    paths = write_series(tmp_path, 1) + write_series(tmp_path, 2, PhotometricInterpretation="MONOCHROME1")
    write_series(tmp_path, 3)
    first, second = viewer.open(paths, stack=stack, plugin="napari-mmreg")
    assert first.data.shape == second.data.shape == (4, 6, 8)
    assert first.colormap.map(0.0)[0, 0] == 0 and second.colormap.map(0.0)[0, 0] == 1
    viewer.layers.clear()
    assert len(viewer.open(paths[1:3], stack=stack, plugin="napari-mmreg")) == 1
