"""The workspace file: a ZIP archive of one JSON header, plain arrays, ITK transforms and models.

An image that came from a file is stored as its location. Labels, and images without a file, are stored whole.
"""

import json
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.files import atomic, readable
from napari_mmreg.geometry import Image, LinearTransform
from napari_mmreg.geometry.grid import Plane, Space
from napari_mmreg.io.earlier import earlier_rules
from napari_mmreg.io.identity import Location
from napari_mmreg.io.records import parse_record
from napari_mmreg.io.source import MAX_VALUES, Notify, reading
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.similarity.models.model import Model, load_model
from napari_mmreg.viewer.layers.images import Input
from napari_mmreg.viewer.state.alignment import Alignment, findings_of
from napari_mmreg.viewer.state.snapshot import Shown, Snapshot
from napari_mmreg.viewer.storage.workspace_header import Header, StoredImage, StoredLayer, StoredModel, StoredRun

SUFFIX = ".mmws"
MAX_BYTES = 8 * MAX_VALUES
MAX_HEADER_BYTES = 16 << 20

_HEADER = "workspace.json"
_PLAIN = ("title", "number", "links", "settings", "verdict", "note", "assessment", "edits")
_TRANSFORMS = ("transform", "initial", "uncorrected")


class MissingFiles(InputError):
    """Images that are not where the workspace says."""


def _same(one: Input, other: Input) -> bool:
    a, b = one.image, other.image
    placed = type(a) is type(b) and a.name == b.name and np.array_equal(a.affine, b.affine)
    return placed and (a.array is b.array or np.array_equal(a.array, b.array, equal_nan=True))


def _describe(scan: Input, path: Path) -> StoredImage:
    image, source, location = scan.unmoved(), scan.source, None
    if source and source.path.exists() and not isinstance(image, io.Labels):
        location = Location.of(source, image, path.absolute().parent)
    return StoredImage(
        name=readable(image.name),
        affine=image.affine.tolist(),
        moved=scan.moved.matrix.tolist() if scan.moved else None,
        modality=image.modality,
        location=location,
        earlier=bool(source and source.earlier),
        calibrated=image.calibrated,
        plane=image.plane and (image.plane.to_world.tolist(), image.plane.axis),  # type: ignore[arg-type]
        inverted=image.inverted,
        names=getattr(image, "names", None),
        colours=getattr(image, "colours", {}),
    )


def write_snapshot(snapshot: Snapshot, path: Path) -> None:
    scans: list[Input] = []

    def place(scan: Input) -> int:
        index = next((index for index, other in enumerate(scans) if _same(scan, other)), len(scans))
        if index == len(scans):
            scans.append(scan)
        return index

    used = [*snapshot.models.values(), *(run.similarity for run, _ in snapshot.runs)]
    models = list(dict.fromkeys(model for model in used if isinstance(model, Model)))
    offered = {model: name for name, model in snapshot.models.items()}
    header = Header(
        layers=[
            StoredLayer(image=place(shown.scan), guided=shown.guided, painted=shown.painted, **shown.style)
            for shown in snapshot.layers
        ],
        study=snapshot.study,
        models=[StoredModel(name=model.name, offered_as=offered.get(model), swapped=model.swapped) for model in models],
        shown=snapshot.shown,
    )
    for run, layers in snapshot.runs:
        parts = {"fixed": run.fixed, "moving": run.moving}
        parts |= {role: Input(image) for role, image in {**run.masks, **run.outlines}.items()}
        described = {
            "images": {role: place(scan) for role, scan in parts.items()},
            "layers": layers,
            "similarity": models.index(run.similarity)
            if isinstance(run.similarity, Model)
            else getattr(run.similarity, "name", run.similarity),
            "landmarks": run.landmarks and [points.tolist() for points in run.landmarks],
        }
        header.runs.append(StoredRun.of(run.result, **described, **{name: getattr(run, name) for name in _PLAIN}))
    header.images = [_describe(scan, path) for scan in scans]
    with (
        atomic(path) as scratch,
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # Python's own JSON keeps a path that is not UTF-8.
        archive.writestr(_HEADER, json.dumps(header.model_dump(), default=str, indent=1))
        for index, scan in enumerate(scans):
            check_cancelled()
            if header.images[index].location is None:
                with archive.open(f"image{index}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, scan.image.array, allow_pickle=False)
        for index, model in enumerate(models):
            model.save(Path(folder, f"model{index}.mmreg"))
        for index, (run, _) in enumerate(snapshot.runs):
            for name in _TRANSFORMS:
                if transform := getattr(run, name):
                    transform.save(Path(folder, f"{name}{index}.h5"))
        for member in sorted(Path(folder).iterdir()):
            archive.write(member, member.name)


def read_snapshot(path: Path, notify: Notify, *, look_in: Sequence[Path] = (), skip_missing: bool = False) -> Snapshot:
    """Read a workspace and its images, which may have moved to one of the folders in `look_in`.

    If some are not found it raises `MissingFiles` or, with `skip_missing`, leaves out them and their runs.
    """
    with reading(path), zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        header = _read_header(path, archive)
        scans = [
            _read_image(archive, index, stored, path, look_in, notify) for index, stored in enumerate(header.images)
        ]
        missing = [
            image.location.path for image, scan in zip(header.images, scans, strict=True) if image.location and not scan
        ]
        if missing and not skip_missing:
            raise MissingFiles(
                f"Moved or changed: {', '.join(dict.fromkeys(missing))}. Locate the folder, or open without."
            )
        if missing:
            notify(f"Left out, with any runs on them: {', '.join(missing)}")
        models = [
            replace(load_model(archive.extract(f"model{index}.mmreg", folder)), name=model.name, swapped=model.swapped)
            for index, model in enumerate(header.models)
        ]
        shown, places = list[Shown](), dict[int | None, int]()
        for index, layer in enumerate(header.layers):
            if scan := scans[layer.image]:
                unused = {"contrast_limits", "colormap"} if isinstance(scan.image, io.Labels) else set()
                places[index] = len(shown)
                style = layer.model_dump(exclude={"image", "guided", "painted", *unused}, exclude_none=True)
                shown.append(Shown(scan, style, layer.guided, layer.painted and bool(unused)))
        runs = {}
        for index, stored in enumerate(header.runs):
            parts: dict[str, Any] = {role: scans[image] for role, image in stored.images.items()}
            if all(parts.values()):
                members = {
                    name: f"{name}{index}.h5" for name in _TRANSFORMS if f"{name}{index}.h5" in archive.namelist()
                }
                fields = {name: io.read_transform(archive.extract(member, folder)) for name, member in members.items()}
                runs[index] = _run(stored, parts, models, fields), [places.get(layer) for layer in stored.layers]
        study, images = header.study.renumbered(places), [layer.scan.image for layer in shown]
        study.check([image.ndim for image in images], [isinstance(image, io.Labels) for image in images])
        offered: dict[str, Any] = {
            m.offered_as: model for m, model in zip(header.models, models, strict=True) if m.offered_as
        }
        current = list(runs).index(header.shown) if header.shown in runs else None
        return Snapshot(shown, study, offered, list(runs.values()), current)


def _read_header(path: Path, archive: zipfile.ZipFile) -> Header:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES or archive.getinfo(_HEADER).file_size > MAX_HEADER_BYTES:
        raise InputError(
            f"{path} unpacks to {size >> 20:,} MB; "
            f"the limits are {MAX_BYTES >> 20:,} MB in all and {MAX_HEADER_BYTES >> 20} MB of header"
        )
    return parse_record(path, archive.read(_HEADER), Header)


def _run(stored: StoredRun, parts: dict[str, Input], models: Sequence[Model], transforms: dict[str, Any]) -> Alignment:
    result = stored.result(transforms["transform"], parts["fixed"].image.grid)
    return Alignment(
        parts.pop("fixed"),
        parts.pop("moving"),
        masks={role: mask.image for role, mask in parts.items() if role.endswith("mask")},
        outlines={role: labels.image for role, labels in parts.items() if role.endswith("outlines")},
        similarity=stored.similarity if isinstance(stored.similarity, str) else models[stored.similarity],
        landmarks=(np.array(stored.landmarks[0]), np.array(stored.landmarks[1])) if stored.landmarks else None,
        seconds=result.seconds,
        warnings=result.warnings,
        findings=findings_of(result),
        **transforms,
        **{name: getattr(stored, name) for name in _PLAIN},
    )


def _read_image(
    archive: zipfile.ZipFile, index: int, stored: StoredImage, path: Path, look_in: Sequence[Path], notify: Notify
) -> Input | None:
    check_cancelled()
    source, location = None, stored.location
    plane = stored.plane and Plane(np.array(stored.plane[0]).reshape(4, 4), stored.plane[1])
    space, inverted = Space(stored.calibrated, None, plane), stored.inverted
    if not all(np.allclose(matrix[-1], np.eye(len(matrix))[-1]) for matrix in (stored.affine, stored.moved) if matrix):
        raise ValueError(f"{stored.name} has no valid position")
    if location is None:
        with archive.open(f"image{index}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind not in "iub" + "f" * (stored.names is None) or not array.size:
            raise ValueError(f"{stored.name} holds {array.size} values of type {array.dtype}")
    else:
        with earlier_rules(stored.earlier):
            found = location.find(path.absolute().parent, look_in, notify)
        if found is None:
            return None
        source, read = found
        array, inverted = read.array, read.inverted
        space = replace(read.space, frame=None) if stored.moved else read.space
    moved = LinearTransform(np.array(stored.moved)) if stored.moved else None
    parts = array, moved.matrix @ stored.affine if moved else np.array(stored.affine), stored.name, stored.modality
    image = Image(*parts) if stored.names is None else io.Labels(*parts, stored.names, stored.colours)
    return Input(replace(image.in_space(space), inverted=inverted), source, moved)
