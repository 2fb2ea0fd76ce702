"""Markov random fields on plain arrays.

Both solvers are called as `solver(unary, edges, pairwise, iterations)` and return one label per node. `unary` holds
finite (nodes, labels) costs, and `edges` (edges, 2) pairs of distinct nodes.
"""

from napari_mmreg.mrf.fastpd import fastpd
from napari_mmreg.mrf.graph import Pairwise, cube_labels, energy, lattice_edges
from napari_mmreg.mrf.trws import trws

__all__ = ["Pairwise", "cube_labels", "energy", "fastpd", "lattice_edges", "trws"]
