"""What a run reads of a file that has more cells than any fit needs."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from numpy.testing import assert_allclose

import networkvi as nvi
from networkvi.data import Matrix

SAMPLES = """
    _run._features._MAX_CELLS _run._map._MAX_FITTED data._components._MAX_CELLS
    data._term_weights._SAMPLE explain._mixing._N_CELLS infer._fitted._SAMPLE infer._integration._N_CELLS
    infer._sketch.N_SKETCHED infer._sketch._N_POOLED infer._start._SAMPLE programs._residuals._MAX_CELLS
    report._maps.MAX_CELLS tl._annotate._MAX_CELLS tl._source._SAMPLE
    tl._design._N_READ tl._design._N_FOR_MARKERS tl._profiles._N_READ
"""
FLOORS = """
    _run._features._WHOLE_BATCH tl._annotate._WHOLE_GROUP tl._design._N_OF_SAMPLE tl._design._N_OF_STRATUM
    tl._profiles._N_OF_TYPE
"""


@pytest.fixture
def atlas(tmp_path, monkeypatch):
    """Eight donors, in whose treated cells the first set rises."""
    for names, size in (
        (SAMPLES, 400),
        (FLOORS, 30),
        ("_run._quality._MAX_CELLS _run._writing._MAX_ACTIVITY_BYTES", 0),
    ):
        for name in names.split():
            monkeypatch.setattr(f"networkvi.{name}", size)
    rng, n_cells = np.random.default_rng(0), 16_000
    obs = pd.DataFrame({"state": rng.choice(["control", "treated"], n_cells)}).rename(index=str)
    obs["donor"], rates = rng.choice(list("abcdefgh"), n_cells), np.ones((n_cells, 120))
    rates[obs["state"] == "treated", :10] *= 6
    var = pd.DataFrame(index=[f"g{at}" for at in range(120)])
    AnnData(sp.csr_matrix(rng.poisson(rates), dtype=np.float32), obs, var).write_h5ad(tmp_path / "in.h5ad")
    return tmp_path / "in.h5ad"


@pytest.mark.parametrize(
    "design", [{"groupby": "state", "reference": "control"}, {}], ids=["groups", "clusters"]
)
def test_after_its_checks_a_run_reads_samples_and_each_cell_once(quick, atlas, gmt, out, monkeypatch, design):
    reads, read, train = [], Matrix._from_disk, nvi.NETWORKVI.train
    monkeypatch.setattr(Matrix, "_from_disk", lambda self, rows: (reads.append(rows), read(self, rows))[1])
    monkeypatch.setattr(nvi.NETWORKVI, "train", lambda *a, **k: (reads.clear(), train(*a, **k)))
    results = quick(atlas, out, **design, prior=gmt, stream=True, max_epochs=None)
    n_reads = np.bincount(np.concatenate(reads))
    assert n_reads.min() == np.median(n_reads) == 1 and n_reads.mean() < 1.5

    model, programs = results.model, results.programs
    assert_allclose(results.data.obsm["X_networkvi"], model.get_latent_representation(), atol=1e-4)
    assert_allclose(programs.X, model.score_programs(programs).X, atol=1e-4)
    if design:
        whole, first = (
            model.differential_terms("state", "treated", "control"),
            results.differential_terms.iloc[0],
        )
        assert first["term"] == "set0" and first["effect"] == pytest.approx(whole["effect"][0], abs=0.1)
        assert results.sample_values.query("term == 'set0'")["n_cells"].sum() == 16_000
        assert results.sample_factors.obs["n_cells"].sum() == 16_000
        assert "a sample of 480 cells" in results.methods
