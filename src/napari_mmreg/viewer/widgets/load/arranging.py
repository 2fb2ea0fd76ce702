"""Giving newly opened layers their parts in the study."""

from collections.abc import Sequence

from napari import layers

from napari_mmreg.geometry import Image
from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.layers.label_objects import is_contours
from napari_mmreg.viewer.layers.see_through import SeeThrough
from napari_mmreg.viewer.state import proposing
from napari_mmreg.viewer.state.workspace import Workspace


def _images(found: Sequence[layers.Layer]) -> dict[layers.Layer, Image]:
    return {layer: origin.image for layer in found if (origin := origin_of(layer))}


def arrange(workspace: Workspace, added: Sequence[layers.Layer], *, in_order: bool = False) -> list[str]:
    """Propose a reference and chains, and hand labels to their scans. Returns sentences that say what was chosen.

    Scans that are opened together start a new study, unless just one was open. `in_order`,
    the first of them is the reference.
    """
    study, said = workspace.study, []
    new = _images([layer for layer in added if isinstance(layer, layers.Image)])
    scans = _images([scan.layer for scan in study.scans])
    if len(new) > 1:
        earlier = [layer for layer in scans if layer not in new and not study.scan(layer).left_out]
        together = new if in_order or len(earlier) > 1 else {layer: scans[layer] for layer in (*earlier, *new)}
        reference = list(together)[0 if in_order else proposing.reference_among(list(together.values()))]
        others = sorted(new, key=lambda layer: (layer is reference, new[layer].modality in proposing.FUNCTIONAL))
        workspace.choose(reference, others[0])
        study.set_reference(reference)
        first = reference is next(iter(together))
        said.append(f"{reference.name} is the reference{'' if first else ', as the sharpest anatomical scan'}.")
        for layer in set(earlier) - set(together):
            study.update(layer, left_out=True)
        said += ["The earlier scans are left out; Part takes one back in."] * (len(earlier) > 1)
    for layer, image in new.items():
        others = [other for other in scans if other is not layer and not study.scan(other).left_out]
        link = proposing.link_among(image, [scans[other] for other in others])
        if link is not None and study.reference not in (layer, others[link]):
            study.update(layer, through=others[link])
            said.append(f"{layer.name} is aligned through {others[link].name}, with which it was taken.")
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
    if new and workspace.roles["fixed"] in scans and workspace.roles["moving"] in scans:
        if len(new) == 1 and (layer := next(iter(new))) is not study.reference:
            workspace.choose(study.target_of(layer), layer)
        workspace.part(SeeThrough).show_pair()
    return said
