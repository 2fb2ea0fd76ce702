import numpy as np

from napari_mmreg.mrf import Pairwise, energy, lattice_edges, trws


def test_sweeping_a_lattice_from_both_ends_is_as_good_as_from_one(monkeypatch):
    rng, edges = np.random.default_rng(0), lattice_edges((12, 9, 9))
    pairwise = Pairwise.cube(np.full(len(edges), 0.2), [np.arange(-1, 2)] * 3, squared=True)
    problem = rng.uniform(0, 3, (12 * 9 * 9, 27)), edges, pairwise
    split = trws(*problem, 5)
    monkeypatch.setitem(trws.__globals__, "_WORTH_SPLITTING", np.inf)
    whole = trws(*problem, 5)
    assert (split != whole).any()
    assert energy(*problem, split) < 1.01 * energy(*problem, whole)
