"""Which run aligns each scan of the study, directly or by a chain of runs, and so carries its layers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from napari import layers

from napari_mmreg.errors import InputError
from napari_mmreg.overlays import Overlaid
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import SIDES, Workspace


def _best(runs: Iterable[Alignment]) -> Alignment | None:
    """The newest that was accepted, or else the newest that was not rejected."""
    kept = [run for run in runs if run.verdict != "rejected"]
    return max(kept, key=lambda run: (run.verdict == "accepted", run.number or max(run.links)), default=None)


def runs_between(workspace: Workspace, fixed: layers.Layer, moving: layers.Layer) -> list[Alignment]:
    return [run for run in workspace.runs if run.fixed.layer() is fixed and run.moving.layer() is moving]


def chained(links: Sequence[Alignment]) -> Alignment:
    """One alignment from the first link's fixed image to the last one's moving image. It shares their doubts."""
    transform = links[0].transform
    for earlier, link in pairwise(links):
        if earlier.moving.moved:  # the scan between them may have lain elsewhere for each
            transform = transform.then(earlier.moving.moved.inverse())
        transform = (transform.then(link.fixed.moved) if link.fixed.moved else transform).then(link.transform)
    results, between = [link.result for link in links], [link.fixed.image for link in links[:0:-1]]
    scores = [result.score for result in results if result.score is not None]
    steps = ", then ".join(link.title for link in links[::-1])
    joined = (
        f"It joins {len(links)} runs by way of {' and '.join(x.modality or 'another scan' for x in between)}: {steps}."
    )
    return Alignment(
        links[0].fixed,
        links[-1].moving,
        transform,
        f"through {' and '.join(image.modality or image.name for image in between)}",
        seconds=sum(link.seconds for link in links),
        warnings=tuple(dict.fromkeys(warning for link in links for warning in link.warnings)),
        edits=tuple(edit for link in links for edit in link.edits),
        findings={
            "score": min(scores) if len(scores) == len(links) else None,
            "notes": (joined, *dict.fromkeys(note for result in results for note in result.notes)),
            "guides": {key: why for result in results for key, why in result.guides.items()},
        },
        links=tuple(link.number for link in links),
    )


def alignment_of(workspace: Workspace, scan: layers.Layer) -> Alignment | None:
    """What brings a scan onto the reference now; None if nothing does. A chain that is not listed has number 0."""
    chain = workspace.study.chain(scan)[::-1]
    if len(chain) < 2:
        return None
    found = [_best(runs_between(workspace, *pair)) for pair in pairwise(chain)]
    links = [link for link in found if link] if all(found) and len(found) > 1 else []
    numbers = tuple(link.number for link in links)
    # A listed chain lapses when one of its links is rejected or done again, unless the user has accepted it.
    runs = [
        run
        for run in runs_between(workspace, chain[0], scan)
        if run.links in ((), numbers) or run.verdict == "accepted"
    ]
    if links and not any(run.links == numbers for run in runs):
        runs.append(chained(links))
    return _best(runs)


def alignments(workspace: Workspace) -> list[Alignment]:
    """`alignment_of` each scan of the study that has one."""
    return [run for scan in workspace.study.scans if not scan.left_out and (run := alignment_of(workspace, scan.layer))]


def others_of(workspace: Workspace, run: Alignment) -> list[tuple[layers.Layer, Overlaid]]:
    """The further scans that are aligned to a run's fixed image, ready to draw with it."""
    if run.fixed.layer() is not workspace.study.reference:
        return []
    others = [(other.moving.layer(), other) for other in alignments(workspace)]
    return [
        (layer, workspace.drawable(other))
        for layer, other in others
        if layer is not None and layer is not run.moving.layer() and other.fixed.image.ndim == run.fixed.image.ndim
    ]


def to_register(workspace: Workspace) -> list[layers.Layer]:
    """The scans that Register all takes, each after the one that it is aligned through."""
    study = workspace.study
    wanted = [link for scan in study.scans if not scan.left_out for link in study.chain(scan.layer)[-2::-1]]
    return list(dict.fromkeys(wanted))


def side_of(workspace: Workspace, run: Alignment, layer: layers.Layer) -> str | None:
    """Whether a layer is, or belongs to, the run's "fixed" or its "moving" scan."""
    owner = workspace.study.owner_of(layer)
    scans = layer, owner and owner.layer
    return next((side for side in SIDES if (own := getattr(run, side).layer()) is not None and own in scans), None)


def carrier(workspace: Workspace, run: Alignment, layer: layers.Layer | None, onto: str) -> Alignment:
    """The alignment whose `warp` carries a layer onto the run's "fixed" or "moving" image.

    A layer of a third scan goes by that scan's own alignment. One that has none is taken to lie with the other image.
    """
    by_run = run if onto == "fixed" else run.reversed()
    if layer is None:
        return by_run
    if (side := side_of(workspace, run, layer)) == onto:
        raise InputError(f"{layer.name} lies with the {onto} image already; carry it onto the other one.")
    owner = workspace.study.owner_of(layer)
    scan, reference = owner.layer if owner else layer, workspace.study.reference
    if side or reference is None:
        return by_run
    target = getattr(run, onto).layer()
    own = alignment_of(workspace, scan)
    if own is None and scan is not reference:
        return by_run
    back = run if run.fixed.layer() is reference else target and alignment_of(workspace, target)
    if target is not reference and not back:
        raise InputError(f"The {onto} image is not aligned to the reference, so {layer.name} has no way there.")
    steps = [back.reversed()] if back and target is not reference else []
    return replace(chained([*steps, own] if own else steps), links=())
