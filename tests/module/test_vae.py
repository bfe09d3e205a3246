import copy

import numpy as np
import pytest
import scipy.sparse as sp
import scvi.distributions as sd
import torch
from anndata import AnnData
from mudata import MuData
from torch.distributions import Bernoulli, Normal, Poisson, kl_divergence
from torch.testing import assert_close

from networkvi.data import Measured, Scaler, depth_free, project_depth_free
from networkvi.module._mixing import Adversary, Mixer, misalignment
from networkvi.nn import SparseRows, staining


def whole(model, data=None):
    cells = model._cells(data)
    return cells.read(np.arange(len(cells)))


@pytest.mark.parametrize("likelihood", ["nb", "zinb", "poisson"])
def test_the_rna_elbo_is_that_of_the_reference_distributions(toy, likelihood):
    model = toy.trained(toy.adata(), gene_likelihood=likelihood)
    batch, decoder = whole(model), model.module.decoders["rna"]
    inferred, _, loss = model.module(batch)
    x, given = torch.tensor(model.adata.X.toarray()), (inferred["z"], batch.codes, batch.values)
    mean = decoder.expected(*given) * x.sum(1, keepdim=True)
    if likelihood == "poisson":
        oracle = Poisson(mean)
    elif likelihood == "nb":
        oracle = sd.NegativeBinomial(mu=mean, theta=decoder.log_theta.exp())
    else:
        dropout = decoder.dropout_logits(decoder.hidden(*given))
        oracle = sd.ZeroInflatedNegativeBinomial(mu=mean, theta=decoder.log_theta.exp(), zi_logits=dropout)
    assert_close(
        loss.reconstruction_loss["reconstruction_loss_rna"], -oracle.log_prob(x).sum(1), rtol=1e-4, atol=1e-3
    )
    kl = kl_divergence(Normal(inferred["qzm"], inferred["qzv"].sqrt()), Normal(0.0, 1.0)).sum(1)
    assert_close(sum(loss.kl_local.values()), kl, rtol=1e-4, atol=1e-4)


def test_the_atac_likelihood_is_that_of_the_reported_probabilities(trimodal_model):
    batch = whole(trimodal_model)
    z = torch.tensor(trimodal_model.get_latent_representation(raw=True))
    p = trimodal_model.get_accessibility_estimates(normalize_cells=True, normalize_regions=True)
    seen = torch.tensor(trimodal_model.adata["atac"].X.toarray() > 0).float()
    expected = Bernoulli(torch.tensor(p.to_numpy())).log_prob(seen).sum(1)
    assert_close(
        trimodal_model.module.generative(batch, z)["log_likelihood"]["atac"], expected, rtol=1e-4, atol=1e-3
    )


def gradients(module, batch):
    torch.manual_seed(0)
    module.zero_grad()
    loss = module(batch)[2].loss
    loss.backward()
    return {"loss": loss.detach()} | {
        n: p.grad.clone() for n, p in module.named_parameters() if p.grad is not None
    }


def test_a_masked_value_changes_neither_loss_nor_gradient(toy):
    mdata = toy.mudata()
    counts = mdata["prot"].X.toarray()
    counts[90:, 2] = 0
    mdata["prot"].X = counts
    with pytest.warns(UserWarning, match="absent from its panel"):
        model = toy.model(mdata)
    before = gradients(model.module, whole(model))
    mdata["prot"].X[90:, 2] = 500
    assert_close(gradients(model.module, whole(model)), before, rtol=0, atol=0)
    mdata["prot"].X[:90, 2] = 500
    assert gradients(model.module, whole(model))["loss"] != before["loss"]


@pytest.mark.filterwarnings("ignore:.*count as not measured")
@pytest.mark.parametrize("key", ["rna", "atac"])
def test_a_feature_that_the_data_lack_gets_no_decoder_gradient(trimodal_model, key):
    module = copy.deepcopy(trimodal_model.module)
    found = gradients(module, whole(trimodal_model, trimodal_model.adata[key][:, 10:].copy()))
    bias = found[f"decoders.{key}.logits.bias"].abs()
    assert bias[:10].max() < 1e-12 < bias[10:].min()
    assert not any(name.startswith(("encoders.protein", "decoders.protein")) for name in found)


def test_the_torch_path_gives_the_fused_paths_results(trimodal_model, monkeypatch):
    module, batch = copy.deepcopy(trimodal_model.module), whole(trimodal_model)
    fused = gradients(module, batch)
    monkeypatch.setattr("networkvi.nn._backend.uses_numba", lambda tensor: False)
    assert_close(gradients(module, batch), fused, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("hierarchy", [False, True])
def test_a_step_away_from_the_cpu_reads_nothing_back(toy, hierarchy, monkeypatch):
    """Meta tensors have no values, so any step that would wait for a GPU raises."""
    mdata = toy.mudata()
    mdata.mod["prot"] = mdata["prot"][:100].copy()
    model = toy.model(mdata, mixing="gate", covariate_attention=True, hierarchy=hierarchy)
    monkeypatch.setattr("torch.autocast", lambda *args, **kwargs: torch.enable_grad())
    batch, module = whole(model), model.module.to("meta").train()
    module(batch, loss_kwargs={"adversary_weight": 1.0})[2].loss.backward()
    assert module.encoders["rna"].terms.edges.theta.grad.is_meta


def calibrated(modality, counts):
    part, scaler = Measured(SparseRows.from_dense(counts)), Scaler(modality, counts.shape[1])
    scaler.calibrate(part)
    return scaler, part


def test_sparse_peaks_give_the_products_of_their_dense_residuals_at_any_depth():
    rates = torch.randn(300, 1).mul(1.3).exp() * torch.randn(500).mul(2).sub(4).exp()
    scaler, part = calibrated("atac", torch.poisson(rates + (torch.arange(500) == 0) * 50))
    weight = torch.rand(500, 3)
    expected = (depth_free(scaler, part).T - scaler.mean) @ weight
    found = project_depth_free(scaler, part, scaler(part), weight)
    assert_close(found, expected, rtol=0, atol=2e-3 * float(expected.std()))


@pytest.mark.parametrize("level", [0.3, 300])
def test_every_cells_proteins_are_brought_to_the_references_staining(level):
    rates = level * torch.randn(300, 1).exp() * torch.randn(300, 60).mul(1.5).exp()
    scaler, part = calibrated("protein", torch.poisson(rates))
    is_rich = part.counts.indptr.diff() > 10
    totals = depth_free(scaler, part).sum(0)[is_rich]
    assert_close(totals, scaler.mean.sum().expand_as(totals), rtol=1e-4, atol=0)


def test_the_staining_kernel_equals_torch():
    counts = torch.poisson(torch.randn(50, 1).mul(2).exp() * torch.randn(50, 30).exp()) * torch.rand(50, 30)
    counts[0], counts[1, 1:] = 0, 0
    for target in (torch.tensor([40.0]), 60 * torch.rand(50, 1)):
        expected = staining(counts.double(), target.double()).float()
        assert_close(staining(counts, target)[1:], expected[1:], rtol=1e-3, atol=0)
        assert staining(counts, target)[0].isfinite()


@pytest.fixture
def posteriors():
    torch.manual_seed(0)
    has = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0]], dtype=torch.bool)[:, :, None]
    return torch.randn(2, 4, 3), torch.randn(2, 4, 3), has


@pytest.mark.parametrize("kind", ["auto", "mean", "product", "gate", "weighted"])
def test_mixing_ignores_what_a_cell_lacks(posteriors, kind):
    means, log_vars, has = posteriors
    mixer = Mixer(kind, [False, True], 3)
    for parameter in mixer.parameters():
        parameter.data.normal_()
    mean, log_var = mixer(means, log_vars, has)
    assert_close(mean[1:], torch.stack([means[0, 1], means[1, 2], torch.zeros(3)]))
    assert_close(log_var[1:], torch.stack([log_vars[0, 1], log_vars[1, 2], torch.zeros(3)]))


def test_the_product_of_experts_adds_precisions(posteriors):
    means, log_vars, has = posteriors
    precision = (-log_vars[:, 0]).exp()
    mean, log_var = Mixer("product", [False, False], 3)(means, log_vars, has)
    assert_close(log_var[0].exp(), 1 / precision.sum(0))
    assert_close(mean[0], (means[:, 0] * precision).sum(0) / precision.sum(0))


def test_jeffreys_is_the_symmetric_kl_of_paired_cells(posteriors):
    means, log_vars, has = posteriors
    a, b = (Normal(means[i, 0], (log_vars[i, 0] / 2).exp()) for i in range(2))
    expected = torch.tensor([(kl_divergence(a, b) + kl_divergence(b, a)).sum(), 0, 0, 0])
    assert_close(misalignment("jeffreys", means, log_vars, has), expected)


def test_mmd_is_zero_for_the_same_set_and_grows_with_a_shift():
    points, has = torch.randn(50, 3), torch.ones(2, 50, 1, dtype=torch.bool)
    same, near, far = (
        misalignment("mmd", torch.stack([points, points.flip(0) + shift]), torch.zeros(2, 50, 3), has)[0]
        for shift in (0, 0.5, 2)
    )
    assert abs(same) < 1e-4 < near < far


@pytest.mark.parametrize("n_batches", [2, 5])
def test_the_adversary_learns_the_batch_while_the_encoder_learns_to_hide_it(n_batches):
    adversary, z = Adversary(3, n_batches), torch.randn(20, 3, requires_grad=True)
    batch, weights = torch.arange(20) % n_batches, torch.linspace(-1, 2, 20)
    (found := adversary(z, batch, 2.0)).backward(weights)
    logits, own = adversary.last(adversary.first(z).relu()), torch.eye(n_batches)[batch]
    right, wrong = (
        torch.nn.functional.cross_entropy(logits, target, reduction="none")
        for target in (own, (1 - own) / (n_batches - 1))
    )
    assert_close(found, right + 2 * wrong)
    learned = torch.autograd.grad(right, list(adversary.parameters()), weights, retain_graph=True)
    assert_close([each.grad for each in adversary.parameters()], list(learned))
    assert_close(z.grad, 2 * torch.autograd.grad(wrong, z, weights)[0])


def test_the_peaks_decoder_does_not_learn_its_cells_by_heart(toy):
    """The peaks are noise, so on other cells nothing beats their true chance."""
    mdata = toy.mudata(n_cells=400, modalities=["rna", "atac"])
    seen = np.random.default_rng(0).random((400, 2000)) < 0.02
    names = [f"chr2:{1000 * at + 1}-{1000 * at + 500}" for at in range(2000)]
    peaks = AnnData(sp.csr_matrix(seen, dtype="f4"), mdata["rna"].obs, {"var_names": names})
    mdata = MuData({"rna": mdata["rna"], "atac": peaks}, obs=mdata.obs)
    model = toy.train(
        toy.model(mdata, n_hidden=128, encoder="dense", feature_genes=None), 20, train_size=0.75
    )
    own, other = (
        model.get_reconstruction_error(indices=cells)["reconstruction_loss_atac"]
        for cells in (model.train_indices, model.validation_indices)
    )
    best = -2000 * (0.02 * np.log(0.02) + 0.98 * np.log(0.98))
    assert own > 0.95 * best and other < 1.03 * best


def test_terms_stay_centred_while_the_links_learn(toy):
    model = toy.model(toy.adata(), hierarchy=True)
    model.module.encoders["rna"].genes.links.theta.data += 1
    leaves = model.get_term_activity().X[:, :4]
    assert np.abs(leaves.mean(0)).max() < 1e-3 and leaves.std(0).min() > 2


def test_a_follower_counts_by_its_precision_and_draws_no_leader(posteriors):
    means, log_vars, has = posteriors
    mixer, leader = Mixer("auto", [False, True], 3), means.clone().requires_grad_()
    assert_close(mixer(means, log_vars, has), Mixer("product", [False, False], 3)(means, log_vars, has))
    penalty = mixer.penalty("jeffreys", leader, log_vars, has)
    mean, log_var = mixer(means, log_vars, has)
    joint, own = Normal(mean[0], (log_var[0] / 2).exp()), Normal(means[1, 0], (log_vars[1, 0] / 2).exp())
    assert_close(penalty[0], kl_divergence(joint, own).sum())
    (gradient,) = torch.autograd.grad(penalty.sum(), leader)
    assert not gradient[0].any() and gradient[1, 0].all()
    assert all(mixer.kept(has)[0].equal(has[0]) for _ in range(20))


def test_the_likelihood_of_peaks_trains_no_other_encoder(toy):
    model = toy.model(toy.mudata(modalities=["rna", "atac"]))
    batch = next(iter(model._make_data_loader(model.adata)))
    model.module.train()(batch)[1]["log_likelihood"]["atac"].sum().backward()
    rna, peaks = (encoder.head.weight.grad for encoder in model.module.encoders.values())
    assert not rna.any() and peaks.any()
