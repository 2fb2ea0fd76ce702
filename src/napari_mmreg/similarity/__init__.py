"""What it means for two images to match."""

from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.classic import NAMES, named
from napari_mmreg.similarity.interface import Measure, Side, Similarity, TableMeasure, VectorMeasure, pack

__all__ = [
    "NAMES",
    "Measure",
    "Side",
    "Similarity",
    "TableMeasure",
    "VectorMeasure",
    "Volume",
    "named",
    "pack",
    "to_volume",
]
