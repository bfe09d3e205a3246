"""Files of every released format must open, and give what they gave then. Never regenerate them."""

import shutil
from pathlib import Path

import anndata
import mudata
import numpy as np
import pytest
from numpy.testing import assert_allclose

from networkvi import NETWORKVI

FOLDERS = sorted(Path(__file__).with_name("stored").iterdir())


def results(folder):
    model = NETWORKVI.load(folder, accelerator="cpu")
    found = {
        "latent": model.get_latent_representation(),
        "rna": model.get_normalized_expression(),
        "protein": model.get_denoised_protein(),
        "atac": model.get_accessibility_estimates(),
        "attention": model.get_covariate_attention(),
        "elbo": model.history["elbo_train"],
    } | {f"{name} terms": model.get_term_activity(modality=name).X for name in model.prior}
    if folder.name == "format1":
        # These activities followed the depth then. The weights must still give them from the same inputs.
        batch = model._cells(None).read(np.arange(model.adata.n_obs))
        for name in ("protein", "atac"):
            encoder, part = model.module.encoders[name], batch.measured[name]
            values = encoder.activity(encoder.scaler(part)).detach()
            found[f"{name} terms"] = part.spread(values, batch.n_cells, np.nan)
        return found
    query = NETWORKVI.load(folder, prefix="query_", accelerator="cpu")
    return found | {
        "raw": model.get_latent_representation(raw=True),
        "labels": model.predict(soft=True),
        "programs": model.score_programs(anndata.read_h5ad(folder / "programs.h5ad")).X,
        "query latent": query.get_latent_representation(),
        "query novelty": query.get_novelty(),
    }


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_model_gives_its_results(folder):
    found, expected = results(folder), np.load(folder / "expected.npz")
    assert set(found) == set(expected)
    for name, values in found.items():
        assert_allclose(values, expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("folder", [f for f in FOLDERS if (f / "last.ckpt").exists()], ids=lambda f: f.name)
def test_a_stored_checkpoint_resumes(toy, folder, tmp_path):
    shutil.copy(folder / "last.ckpt", tmp_path)
    mdata, stored = mudata.read_h5mu(folder / "mdata.h5mu"), NETWORKVI.load(folder)
    NETWORKVI.setup_mudata(mdata, batch_key="batch", continuous_covariate_keys="age")
    model = NETWORKVI(mdata, prior=stored.prior, **stored.init_params_["non_kwargs"])
    toy.train(model, 4, checkpoint_dir=tmp_path)
    history = model.history["elbo_train"]
    assert len(history) == 4 and history[:3].equals(stored.history["elbo_train"])
    assert_allclose(history.iloc[3], history.iloc[2], rtol=0.05)
