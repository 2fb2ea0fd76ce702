"""What it means for two images to match."""

from napari_mmreg.similarity.classic import NAMES, named
from napari_mmreg.similarity.interface import Measure, Side, Similarity, TableMeasure, VectorMeasure, pack
from napari_mmreg.similarity.scan import to_volume
from napari_mmreg.similarity.volume import Volume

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
