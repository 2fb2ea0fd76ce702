"""Opening RT structure sets and DICOM segmentations as labels of the scans that they were drawn on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari import layers
from napari.components import ViewerModel

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.io.images import has_suffix
from napari_mmreg.io.labels import is_clinical
from napari_mmreg.io.source import Notify
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.viewer.layers.images import LABELS_OF, LayerData, layer_data, modality_name, origin_in, origin_of

if TYPE_CHECKING:
    from napari_mmreg.io.clinical.objects import Contents, LabelObject

Scans = Sequence[tuple[io.Source, Image]]
_MODALITY = "contours"
_MOST_SETS = 3
"""That open unasked with one scan. Each takes as much memory as several scans."""
_REGISTRATION = "a registration, which Transform… in Review's Export tab loads"


def open_scans(viewer: ViewerModel | None) -> Scans:
    """The DICOM scans in a viewer, newest first."""
    origins = [origin_of(layer) for layer in (viewer.layers if viewer else ()) if isinstance(layer, layers.Image)]
    return [(one.source, one.image) for one in reversed(origins) if one and one.source and one.source.frames]


def is_contours(layer: layers.Layer) -> bool:
    """Whether a layer's file said which scan it belongs to, so that nothing is to be guessed."""
    return bool((origin := origin_of(layer)) and origin.source and origin.source.modality == _MODALITY)


def show_on_scans(viewer: ViewerModel, added: Sequence[layers.Layer]) -> None:
    """As outlines, since a body's would cover its scan, and moved or hidden as that scan is."""
    for layer in filter(is_contours, added):
        layer.contour, layer.opacity = 1, 1
        drawn_on = layer.metadata.pop(_MODALITY, None)
        for scan in viewer.layers:
            if (origin := origin_of(scan)) and origin.source is drawn_on:
                layer.affine = scan.affine.affine_matrix
                layer.visible &= scan.visible or scan not in added


class LabelObjects:
    """The label objects among what is opened at one time."""

    def __init__(self, earlier: Scans = ()) -> None:
        self.unopened: list[str] = []
        """A line for each reason why files were passed over."""
        self._earlier, self._new = earlier, list[tuple[io.Source, Image]]()
        self._folders: dict[Path, Contents] = {}
        self._listed: dict[Path, list[io.Source]] = {}
        self._alone: list[LabelObject] = []

    def scans_in(self, path: Path) -> list[io.Source]:
        """`list_images`, less the segmentations. There are none if the path holds labels alone."""
        if path.is_file() and has_suffix(path, *io.IMAGE_SUFFIXES):
            return io.list_images(path)
        from napari_mmreg.io.clinical.objects import REGISTRATION, LabelObject, kind_of, survey

        if kind := kind_of(path):
            if kind == REGISTRATION:
                raise InputError(f"{path} is {_REGISTRATION}")
            self._alone.append(LabelObject.read(path))
            return []
        try:
            scans = [source for source in io.list_images(path) if source.modality != "SEG"]
        except InputError:
            if not is_clinical(path):
                raise
            scans = []
        if path.is_dir():
            self._folders[path], self._listed[path] = survey(path, scans), scans
        return scans

    def _sort_out(self) -> None:
        """Say what the listed folders hold that will not be opened. Labels may belong to a scan from elsewhere."""
        from napari_mmreg.io.clinical.objects import listed

        everything = [source for scans in self._listed.values() for source in scans]
        for path, scans in self._listed.items():
            contents = self._folders[path]
            reasons = {}
            for found in (found for found in contents.labels if not found.drawn_on(everything)):
                if not scans or self._scan_of(found, self._earlier):
                    self._alone.append(found)
                else:
                    reasons[found.path] = found.missing_series
            self.unopened += listed(
                reasons | dict.fromkeys(contents.registrations, _REGISTRATION) | contents.unopened, path
            )

    def opened(self, source: io.Source, made: Sequence[LayerData]) -> None:
        """Note a scan that has been read."""
        if source.frames and made[0][2] == "image":
            self._new.append((source, origin_in(made[0]).image))

    def layers(self, notify: Notify) -> list[LayerData]:
        """Of the objects that belong to the new scans, and of those that were asked for on their own."""
        if self._listed:
            self._sort_out()
        made: list[LayerData] = []
        wanted = [(found, self._scan_of(found, [*self._new, *self._earlier]), True) for found in self._alone]
        for scan in self._new:
            own = [found for found in self._beside(scan[0]) if found.drawn_on([scan[0]]) and found not in self._alone]
            own.sort(key=lambda found: found.kind, reverse=True)  # structure sets first
            wanted += [(found, scan, not index) for index, found in enumerate(own[:_MOST_SETS])]
            if more := ", ".join(found.path.name for found in own[_MOST_SETS:]):
                self.unopened.append(f"{more}: further labels of {scan[0].name}, each of which Open files… opens")
        for found, owner, chosen in wanted:
            check_cancelled()
            try:
                made += _read(found, owner, notify, chosen=chosen)
            except InputError as error:
                if len(wanted) == 1 and not (self._new or any(self._listed.values())):
                    raise
                self.unopened.append(str(error).replace(f"{found.path} ", f"{found.path.name}: it ", 1))
        return made

    def _beside(self, source: io.Source) -> list["LabelObject"]:
        from napari_mmreg.io.clinical.objects import survey

        if source.path.is_dir() and source.path not in self._folders:
            self._folders[source.path] = survey(source.path, [source])
        return [found for contents in self._folders.values() for found in contents.labels]

    @staticmethod
    def _scan_of(found: "LabelObject", scans: Scans) -> tuple[io.Source, Image] | None:
        named = found.drawn_on([source for source, _ in scans])
        return next((scan for scan in scans if any(scan[0] is source for source in named)), None)


def _read(
    found: "LabelObject", scan: tuple[io.Source, Image] | None, notify: Notify, *, chosen: bool
) -> list[LayerData]:
    """The `chosen` object becomes the scan's labels, and others open hidden."""
    labels = io.read_labels(found.path, notify, like=scan and scan[1])
    source = io.Source(found.path, labels.grid.shape, lambda _: io.read_image(found.path))
    if scan is None:
        return [layer_data(layer, source) for layer in labels.layers()]
    source, made = replace(source, modality=_MODALITY), list[LayerData]()
    name = f"{modality_name(scan[0].modality) or 'Scan'} contours"
    for index, layer in enumerate(labels.layers()):
        metadata = {_MODALITY: scan[0], LABELS_OF: scan[0]} if chosen else {_MODALITY: scan[0]}
        named = replace(layer, name=f"{name}, layer {index + 1}" if index else name)
        made.append(layer_data(named, source, metadata=metadata, visible=chosen))
    return made
