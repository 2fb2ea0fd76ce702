"""The reader, writer and sample data that napari.yaml names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from napari import current_viewer, layers
from napari.components import ViewerModel
from napari.utils.notifications import show_warning

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.images import LABELS_OF, SEE_THROUGH, LayerData, layer_data, origin_of, snapshot
from napari_mmreg.viewer.layers.label_objects import LabelObjects, open_scans
from napari_mmreg.viewer.layers.opening import read_layers, sources_in
from napari_mmreg.workflows.demo import DEMO_SHAPE, phantom_case
from napari_mmreg.workflows.phantom import phantom

_WHOLE: WeakValueDictionary[Path, io.Source] = WeakValueDictionary()
"""For the further slices of each series that was opened by one of them, that series."""


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], Sequence[Any]] | None:
    first = Path(path if isinstance(path, str) else path[0])
    is_zarr = any((first / name).exists() for name in (".zarray", ".zgroup", "zarr.json"))
    return None if is_zarr or not first.exists() else read


def read(paths: str | list[str]) -> Sequence[LayerData | tuple[None]]:
    """napari hands over dropped files one by one, so a slice opens its whole series, and the others add nothing."""
    made, done, objects = list[LayerData](), set[Path](), LabelObjects(open_scans(current_viewer()))
    for path in (Path(name).absolute() for name in ([paths] if isinstance(paths, str) else paths)):
        if path in done or _is_open(_WHOLE.get(path)):
            continue
        if not (found := sources_in(path, objects)):
            continue
        source, *others = found
        if others:
            raise InputError(
                f"{path} holds {len(others) + 1} series or volumes; choose one in napari-mmreg's Load widget"
            )
        if source.frames and path.is_file():
            from napari_mmreg.io.dicom import volume_around

            source = volume_around(path) or source
            _WHOLE.update(dict.fromkeys(set(source.files) - {path}, source))
        made += (layers_read := read_layers(source, show_warning))
        objects.opened(source, layers_read)
        done.update(source.files)
    made += objects.layers(show_warning)
    if objects.unopened:
        show_warning("\n".join(["Not opened:", *objects.unopened]))
    return made or [(None,)]  # which is how napari is told that there is no layer


def _is_open(source: io.Source | None) -> bool:
    viewer = current_viewer()
    if source is None or viewer is None:
        return source is not None
    return any(origin and origin.source is source for origin in map(origin_of, viewer.layers))


def _write(path: str, data: Any, options: dict[str, Any], kind: str) -> list[str]:
    viewer = ViewerModel()
    layer = viewer.add_layer(layers.Layer.create(data, options | {"visible": False}, kind))
    if sum(size > 1 for size in layer.level_shapes[0][: layer.ndim]) > 3:
        raise InputError(f"{layer.name} has more than three axes; split it, and save one volume at a time")
    (io.write_labels if kind == "labels" else io.write_image)(snapshot(viewer, layer)().image, path)
    return [path]


def write_image(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """Save a layer where the user sees it, on its native grid."""
    return _write(path, data, options, "image")


def write_labels(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    return _write(path, data, options, "labels")


def phantom_layers() -> list[LayerData]:
    """A CT and an MR of one generated abdomen, in different poses, and their organs."""
    case = phantom_case(phantom(DEMO_SHAPE))
    organs = {case.fixed.name: case.fixed_labels, case.moving.name: case.moving_labels}
    return [
        layer_data(case.fixed),
        layer_data(case.moving, None, **SEE_THROUGH),
        *(layer_data(labels, visible=False, metadata={LABELS_OF: name}) for name, labels in organs.items() if labels),
    ]
