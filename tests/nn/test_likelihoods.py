"""Float32 takes the fused kernels and float64 the torch path; scvi-tools and torch are the oracles."""

import pytest
import torch
from scvi.distributions import NegativeBinomial, NegativeBinomialMixture, ZeroInflatedNegativeBinomial
from torch.distributions import Bernoulli, Poisson
from torch.testing import assert_close

from networkvi.nn import _likelihoods as likelihoods
from networkvi.nn._sparse_rows import SparseRows

both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture(params=[(7, 301), (1, 5)])
def counts(request):
    torch.manual_seed(0)
    x = torch.poisson(torch.exp(3 * torch.randn(request.param, dtype=torch.float64) - 2).clamp(max=3000))
    x[0, :3] = torch.tensor([2.5, 13, 12])
    return x


def compare(ours, oracle, x, parameters, dtype):
    """Values and gradients, under unequal weights for the cells."""
    results = []
    for function, kind, data in [
        (ours, dtype, SparseRows.from_dense(x.to(dtype))),
        (oracle, torch.float64, x),
    ]:
        leaves = [p.to(kind).clone().requires_grad_() for p in parameters]
        value = function(data, *leaves)
        grads = torch.autograd.grad(value @ torch.linspace(-1, 2, len(x), dtype=kind), leaves)
        results.append([t.double() for t in (value, *grads)])
    tolerance = 2e-4 if dtype == torch.float32 else 1e-5
    assert_close(*results, rtol=tolerance, atol=10 * tolerance)


def mean(x, logits):
    return logits.softmax(1) * x.sum(1, keepdim=True)


@both_paths
@pytest.mark.parametrize("level", [-100, 0, 100])
def test_negative_binomial_equals_scvi(counts, dtype, level):
    rows = torch.arange(len(counts)) % 3

    def oracle(x, hidden, weight, levels, theta):
        return NegativeBinomial(mu=mean(x, hidden @ weight.T + levels[rows]), theta=theta).log_prob(x).sum(1)

    def ours(x, *parameters):
        return likelihoods.negative_binomial(x, likelihoods.Logits(*parameters[:3], rows), parameters[3])

    n_cells, n_genes = counts.shape
    parameters = [torch.randn(n_cells, 4) / 2, torch.randn(n_genes, 4), torch.randn(3, n_genes) + level]
    compare(ours, oracle, counts, [*parameters, torch.exp(2 * torch.randn(n_genes))], dtype)


def test_zero_inflated_equals_scvi(counts):
    def oracle(x, logits, theta, dropout):
        return (
            ZeroInflatedNegativeBinomial(mu=mean(x, logits), theta=theta, zi_logits=dropout)
            .log_prob(x)
            .sum(1)
        )

    parameters = [torch.randn_like(counts), torch.randn_like(counts[0]).exp(), torch.randn_like(counts)]
    compare(likelihoods.zero_inflated, oracle, counts.round(), parameters, torch.float64)


def test_poisson_equals_torch(counts):
    def oracle(x, logits):
        return Poisson(mean(x, logits), validate_args=False).log_prob(x).sum(1)

    compare(likelihoods.poisson, oracle, counts, [torch.randn_like(counts)], torch.float64)


@both_paths
@pytest.mark.parametrize("is_masked", [False, True])
def test_mixture_equals_scvi(counts, dtype, is_masked):
    level = torch.randn(len(counts), 1, dtype=torch.float64)
    mask = torch.rand_like(counts).round() if is_masked else torch.ones_like(counts[:1])

    def oracle(x, back, gap, log_theta, logits):
        means = ((each.clamp(max=15) + level).exp() for each in (back, back + gap.exp().log1p()))
        return (NegativeBinomialMixture(*means, log_theta.exp(), -logits).log_prob(x) * mask).sum(1)

    def ours(rows, back, gap, log_theta, logits):
        observed = level.to(dtype), log_theta, mask.to(dtype)
        return likelihoods.negative_binomial_mixture(rows.to_dense(), back, gap, logits, *observed)

    back, gap, logits = torch.randn(3, *counts.shape, dtype=torch.float64)
    back[0, :2], gap[0, 1] = torch.tensor([16, 14]), 3
    compare(ours, oracle, counts.round(), [back, 2 * gap + 2, 2 * torch.randn_like(counts[0]), logits], dtype)


@both_paths
def test_bernoulli_equals_torch(counts, dtype):
    def oracle(x, logits, bias, cell, region):
        chance = (logits + bias).sigmoid() * cell.exp()[:, None] * region.exp()
        return Bernoulli(chance).log_prob((x > 0).double()).sum(1)

    parameters = [4 * torch.randn_like(counts), torch.randn_like(counts[0])]
    parameters += [-0.5 - torch.rand_like(counts[:, 0]), -torch.rand_like(counts[0])]
    compare(likelihoods.bernoulli, oracle, counts, parameters, dtype)


@both_paths
def test_an_empty_cell_is_certain_and_a_nan_is_not_hidden(dtype):
    rows = SparseRows.from_dense(torch.tensor([[0, 0, 0], [1, 0, 2]], dtype=dtype))
    logits = torch.tensor([[1, 2, 3], [0, torch.nan, 0]], dtype=dtype)
    empty = logits.new_zeros(2, 1), logits.new_zeros(3, 1)
    value = likelihoods.negative_binomial(
        rows, likelihoods.Logits(*empty, logits, torch.arange(2)), torch.ones(3, dtype=dtype)
    )
    assert value[0].abs() < 1e-7 and value[1].isnan()
    assert likelihoods.bernoulli(rows, logits, logits[0], -logits.new_ones(2), -logits.new_ones(3))[1].isnan()
