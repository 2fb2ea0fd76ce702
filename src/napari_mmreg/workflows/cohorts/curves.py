"""A sweep's points as curves against harmonic energy, as in figures 5.8 to 5.11 of Michel 2013."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from napari_mmreg.files import StrPath, staged
from napari_mmreg.io import write_table
from napari_mmreg.workflows.cohorts.sweep import MEASURES, SweepPoint

TABLE, PLOT = "sweep.csv", "sweep.png"
NO_CHECK = "* No independent check: the labels or points guided the runs, or a model predicted them."


@dataclass(frozen=True, eq=False)
class Curve:
    """One similarity's figures over all pairs. Each array has one value for each smoothness."""

    smoothness: np.ndarray
    energy: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def measured(points: Sequence[SweepPoint]) -> list[str]:
    """The keys of `MEASURES` worth showing: mutual information only if there is no truth to measure by."""
    keys = [key for key in MEASURES if any(key in point.measures for point in points)]
    return [key for key in keys if key != "nmi_gain"] or keys


def curves(points: Sequence[SweepPoint], measure: str) -> dict[str, Curve]:
    """Each similarity's mean and range of a measure over the pairs."""
    grouped: dict[str, dict[float, list[tuple[float, float]]]] = {}
    for point in points:
        if measure in point.measures:
            at = grouped.setdefault(point.similarity, {}).setdefault(point.smoothness, [])
            at.append((point.energy, point.measures[measure]))

    def summary(smoothness: float, found: list[tuple[float, float]]) -> list[float]:
        energies, values = np.transpose(found)
        return [smoothness, energies.mean(), values.mean(), values.min(), values.max()]

    return {name: Curve(*np.transpose([summary(*at) for at in sorted(ats.items())])) for name, ats in grouped.items()}


def is_no_check(points: Sequence[SweepPoint], similarity: str, measure: str | None = None) -> bool:
    """Whether a similarity's figures, or those of one measure, rest on labels or points that guided its runs."""
    return any(key == (measure or key) for point in points if point.similarity == similarity for key in point.no_check)


def write_sweep(points: Sequence[SweepPoint], folder: StrPath) -> None:
    """Write sweep.csv, with a row for each registration, and sweep.png, with a panel for each measure."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    measures = measured(points)
    figure = Figure(figsize=(6 * len(measures) + 1.5, 4.6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        axes.set_prop_cycle(cycler(linestyle=["-", ":"]) * rcParams["axes.prop_cycle"])
        drawn, lines = curves(points, measure), []
        for curve in drawn.values():
            whiskers = np.maximum([curve.mean - curve.low, curve.high - curve.mean], 0)
            lines.append(axes.errorbar(curve.energy, curve.mean, whiskers, marker="o", elinewidth=0.6, capsize=3))
            for smoothness, energy, mean in zip(curve.smoothness, curve.energy, curve.mean, strict=True):
                colour = lines[-1][0].get_color()
                axes.annotate(
                    f"{smoothness:g}", (energy, mean), (4, 4), textcoords="offset points", size=7, color=colour
                )
        start = np.mean([point.before.get(measure, 0) for point in points if measure in point.measures])
        unmoved = axes.axhline(start, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel="Harmonic energy", ylabel=MEASURES[measure])
        axes.grid(alpha=0.3)
    names = [name + "*" * is_no_check(points, name) for name in drawn]
    if any(point.no_check for point in points):
        figure.supxlabel(NO_CHECK, size=9)
    for text in figure.legend([*lines, unmoved], [*names, "not registered"], loc="outside right center").get_texts():
        text.set_parse_math(False)  # a model is named after its file
    pairs, synthetic = {point.pair for point in points}, {point.pair for point in points if point.synthetic}
    known = f", {len(synthetic)} of them under a known deformation" * bool(synthetic)
    figure.suptitle(
        f"Mean and range over {len(pairs)} pair{'s' * (len(pairs) > 1)}{known}.\nNumbers are the smoothness.", size=10
    )
    columns = ["pair", "similarity", "smoothness", "energy", *MEASURES, "seconds", "synthetic", "no_check"]
    rows = [asdict(point) | point.measures | {"no_check": " ".join(point.no_check)} for point in points]
    with staged(folder) as scratch:
        write_table(rows, columns, scratch / TABLE)
        figure.savefig(scratch / PLOT, dpi=130)
