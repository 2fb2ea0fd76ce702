"""What a model's validation says: its scores by name, and the reasons to prefer the untrained similarity."""

from collections.abc import Sequence

from napari_mmreg.similarity.models.model import SIDES, Model, ModelInfo

MODEL_ERROR, MIND_ERROR = "Equal error rate (%)", "Equal error rate of MIND (%)"
MODEL_MISS, AUTO_MISS = "Error after a known warp (mm)", "Error of auto after the same warp (mm)"
MODEL_DICE, AUTO_DICE = "Dice after registration", "Dice after registration with auto"
DICE = "Dice of the {side} scans' classes"

VAGUE = 40.0
"""The equal error rate, in percent, above which a model says too little of single voxels to be soft."""
_CHANCE = 48.0
_POOR_DICE = 0.5
_TOLERATED = 0.1  # how far a model may trail auto on its few held-out cases


def comparison(info: ModelInfo) -> str:
    """A sentence on the held-out registrations with the model and with auto; empty if training made none."""
    scores = info.scores
    if {MODEL_MISS, AUTO_MISS} <= scores.keys():
        own, auto = scores[MODEL_MISS], scores[AUTO_MISS]
        return f"Registering held-out scans, the model ended {own:.3g} mm off, and auto {auto:.3g} mm."
    if {MODEL_DICE, AUTO_DICE} <= scores.keys():
        own, auto = scores[MODEL_DICE], scores[AUTO_DICE]
        return f"Registering held-out scans, the model reached a Dice of {own:.3f}, and auto {auto:.3f}."
    return ""


def weakness(info: ModelInfo) -> tuple[str, str] | None:
    """Why the model is less to be trusted than auto on any scans, as a clause, and a sentence of advice."""
    scores, more = info.scores, "Add examples, or try another method."
    if info.unmatched and not info.left_out:
        return "was trained on pairs that do not match", "Check the rows, or train an embedding as unaligned."
    for side in SIDES:
        if scores.get(DICE.format(side=side), 1) < _POOR_DICE:
            return f"misses much of what is outlined in the {side} scans", "Check their labels, or label more people."
    if comparison(info):
        worse = scores.get(MODEL_MISS, 0) > (1 + _TOLERATED) * scores.get(AUTO_MISS, float("inf"))
        worse |= scores.get(MODEL_DICE, 1) < (1 - _TOLERATED) * scores.get(AUTO_DICE, 0)
        if worse:
            return "registered its held-out scans worse than auto", more
    if scores.get(MODEL_ERROR, 0) > _CHANCE and scores.get(MODEL_MISS, 0) >= scores.get(AUTO_MISS, 0):
        return "does little better than chance", "Check that the pairs are aligned, with one modality a side."
    if not comparison(info) and scores.get(MODEL_ERROR, 0) >= scores.get(MIND_ERROR, 100):
        return "does no better than MIND, which needs no training", more
    return None


def doubts(model: Model, names: Sequence[Sequence[object]] = ()) -> list[str]:
    """What whoever trained a model should be warned of. `names` are those of its examples, which it does not store."""
    info, sentences = model.info, []
    for number in info.unmatched:
        named = " ({} and {})".format(*names[number - 1]) if names else ""
        sentences.append(
            f"Pair {number}{named} does not match{', and was left out' * info.left_out}: "
            "its scans are of two people, not aligned, or in the other order."
        )
    if found := weakness(info):
        sentences.append(f"The model {found[0]}{', so it will step aside for auto' * (not info.insists)}. {found[1]}")
    return sentences
