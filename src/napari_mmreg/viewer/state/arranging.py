"""Giving newly opened layers their parts in the study."""

from collections.abc import Iterator, Sequence

from napari import layers

from napari_mmreg.geometry import Image
from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.layers.label_objects import is_contours
from napari_mmreg.viewer.layers.see_through import SeeThrough
from napari_mmreg.viewer.state import proposing
from napari_mmreg.viewer.state.study import Study
from napari_mmreg.viewer.state.workspace import Workspace

_Images = dict[layers.Layer, Image]


def _images(found: Sequence[layers.Layer]) -> _Images:
    return {layer: origin.image for layer in found if (origin := origin_of(layer))}


def arrange(workspace: Workspace, added: Sequence[layers.Layer], *, in_order: bool = False) -> list[str]:
    """Propose a reference and chains, and hand labels to their scans. Returns sentences that say what was chosen.

    Scans that are opened together start a new study, unless just one was open. With `in_order`, the first of
    them is the reference.
    """
    study = workspace.study
    new = _images([layer for layer in added if isinstance(layer, layers.Image)])
    scans = _images([scan.layer for scan in study.scans])
    earlier = {layer: image for layer, image in scans.items() if layer not in new and not study.scan(layer).left_out}
    said = []
    follows_a_pet = len(earlier) == 1 and all(image.modality in proposing.FUNCTIONAL for image in earlier.values())
    if len(new) > 1 or (new and follows_a_pet):
        together = new if in_order or len(earlier) > 1 else earlier | new
        said += _start_study(workspace, together, in_order=in_order)
        for layer in earlier.keys() - together.keys():
            study.update(layer, left_out=True)
        said += ["The earlier scans are left out; Part takes one back in."] * (len(earlier) > 1)
    said += _propose_chains(
        study, {layer: image for layer, image in scans.items() if not study.scan(layer).left_out}, new
    )
    said += _give_labels(workspace, added, new, scans)
    if new and workspace.roles["fixed"] in scans and workspace.roles["moving"] in scans:
        if len(new) == 1 and (layer := next(iter(new))) is not study.reference:
            workspace.choose(study.target_of(layer), layer)
        workspace.part(SeeThrough).show_pair()
    return said


def _start_study(workspace: Workspace, scans: _Images, *, in_order: bool) -> list[str]:
    index = 0 if in_order else proposing.reference_among(list(scans.values()))
    reference = list(scans)[index]
    others = (layer for layer in scans if layer is not reference)
    workspace.choose(reference, min(others, key=lambda layer: scans[layer].modality in proposing.FUNCTIONAL))
    workspace.study.set_reference(reference)
    return [f"{reference.name} is the reference{', as the sharpest anatomical scan' * bool(index)}."]


def _propose_chains(study: Study, scans: _Images, new: _Images) -> Iterator[str]:
    for layer, image in scans.items():
        index = proposing.link_among(image, list(scans.values()))
        link = None if index is None else list(scans)[index]
        is_open = study.scan(layer).through is None and (layer in new or link in new)
        if link is not None and is_open and study.reference not in (layer, link) and layer not in study.chain(link):
            study.update(layer, through=link)
            yield f"{layer.name} is aligned through {link.name}, with which it was taken."


def _give_labels(workspace: Workspace, added: Sequence[layers.Layer], new: _Images, scans: _Images) -> list[str]:
    study, said = workspace.study, []
    for layer, labels in _images([layer for layer in added if isinstance(layer, layers.Labels)]).items():
        candidates = new or scans
        index = None if is_contours(layer) else proposing.owner_among(labels, list(candidates.values()))
        if index is not None and not study.owner_of(layer) and study.scan(list(candidates)[index]).labels is None:
            workspace.give_labels(list(candidates)[index], layer)
        owner = study.owner_of(layer)
        if not (owner and (layer in owner.beneath or (is_contours(layer) and owner.layer in new))):
            said.append(f"{layer.name} opened as labels{f' of {owner.layer.name}' if owner else ''}.")
    if outlined := [x.name for layer in new if (x := study.scan(layer).labels) is not None and is_contours(x)]:
        said.append(f"Opened with their scans: {', '.join(outlined)}.")
    return said
