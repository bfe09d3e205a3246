import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

from networkvi.data import Labels
from networkvi.explain._attribution import couple
from networkvi.explain._contrast import Contrast, Replicates
from networkvi.explain._design import Design
from networkvi.explain._difference import estimate
from networkvi.explain._enrichment import bins_of, enrichment, few_genes
from networkvi.explain._redundancy import look_alikes


def sets(rows, n_genes):
    return sp.csr_matrix(np.array([np.isin(np.arange(n_genes), row) for row in rows]))


def test_enrichment_matches_drawing_matched_sets():
    rng = np.random.default_rng(0)
    level = np.arange(300.0)
    change = rng.exponential(1 + level / 50) * rng.choice([-1, 1], 300, p=[0.3, 0.7])
    scores = stats.norm.ppf(stats.rankdata(change) / 301)
    pools = [np.argsort(-change)[:top] for top in (70, 130, 220)]
    rows = [rng.choice(pool, size, replace=False) for pool, size in zip(pools, (5, 9, 30), strict=True)]
    for row, found in zip(rows, enrichment(sets(rows, 300), change, bins_of(level)), strict=True):
        excess = scores[row] - scores.reshape(3, 100).mean(1)[row // 100]
        rest = np.delete(row, excess.argmax())
        drawn = scores[rest // 100 * 100 + rng.integers(100, size=(300_000, len(rest)))].sum(1)
        assert found == pytest.approx(stats.norm.isf((drawn >= scores[rest].sum()).mean()), abs=0.08)


def test_sets_of_highly_expressed_genes_are_not_enriched_when_all_such_genes_rise():
    rng = np.random.default_rng(0)
    level = np.arange(2000.0)
    change = rng.normal(size=2000) + 3 * (level >= 1600)
    members = sets([rng.choice(np.arange(1600, 2000), 30, replace=False) for _ in range(500)], 2000)
    assert (enrichment(members, change, bins_of(level)) > 1.645).mean() <= 0.05
    assert (enrichment(members, change, bins_of(rng.permutation(level))) > 1.645).all()


def test_single_genes_and_equal_changes_give_no_enrichment():
    level = np.arange(50.0)
    assert enrichment(sets([[49]], 50), level, bins_of(level)) == 0
    assert enrichment(sets([[47, 48, 49]], 50), np.ones(50), bins_of(level)) == 0


def test_the_best_possible_set_is_no_rarer_than_drawing_it():
    change = np.r_[np.zeros(17), np.ones(3)]
    (score,) = enrichment(sets([[17, 18, 19]], 20), change, bins_of(np.ones(20)))
    assert stats.norm.sf(score) == pytest.approx((3 / 20) ** 2, rel=0.5)


def test_the_bound_for_a_few_genes_holds_for_random_sets_and_finds_three_of_sixty():
    rng = np.random.default_rng(0)
    level = np.arange(3000.0)
    size, bins = rng.normal(size=3000) * (1 + level / 3000), bins_of(level)
    members = sets([rng.choice(3000, rng.integers(1, 80), replace=False) for _ in range(4000)], 3000)
    assert 0.002 < (few_genes(members, size, bins) < 0.02).mean() <= 0.02
    size[[100, 1500, 2900]] = 30
    term = sets([np.r_[100, 1500, 2900, np.argsort(np.abs(size))[:57]]], 3000)
    assert few_genes(term, size, bins) == pytest.approx(4 * stats.hypergeom.sf(2, 3000, 60, 3))
    assert enrichment(term, size, bins) < 2


def contrast_of(first, second, n_cells=100, samples=True):
    sample, labels = np.r_[first, second], Labels("key", np.zeros(0), [])
    x = np.repeat([1.0, 0.0], [len(first), len(second)])
    design = Design(labels, [0], 1, labels if samples else None)
    return Contrast(design, [Replicates(None, sample, x, np.broadcast_to(n_cells, len(x)), [])])


@pytest.mark.parametrize("between_donors", [0, 1, 4])
@pytest.mark.parametrize(
    ("first", "second"), [(range(6), range(2, 8)), (range(3), range(9)), (range(4), range(2, 7))]
)
def test_partly_paired_samples_keep_their_error_rate(first, second, between_donors):
    rng, contrast = np.random.default_rng(0), contrast_of(first, second)
    means = between_donors * rng.normal(size=(9, 20_000))[contrast.sample]
    means += rng.normal(size=means.shape)
    assert 0.005 < (estimate(contrast, means, 0 * means, moderated=False).pvalues() < 0.05).mean() < 0.07


def test_moderation_keeps_the_error_rate_and_gives_three_against_three_power():
    rng, contrast = np.random.default_rng(0), contrast_of(range(3), range(3, 6))
    spread = np.tile(rng.lognormal(0, 1, 20_000), (6, 1))
    sd = np.sqrt(spread[0] * 6 / rng.chisquare(6, 20_000))
    means = sd * rng.normal(size=(6, 20_000))
    means[:3, :1000] += 4 * sd[:1000]
    found, plain = (estimate(contrast, means, spread, moderated=each) for each in (True, False))
    assert found.df[0] == pytest.approx(4 + 6, abs=1)
    assert (found.pvalues()[1000:] < 0.01).mean() == pytest.approx(0.01, abs=0.003)
    assert (found.pvalues()[:1000] < 0.001).mean() > 2 * (plain.pvalues()[:1000] < 0.001).mean()
    interval = found.interval()
    assert ((interval["ci_low"] > 0) | (interval["ci_high"] < 0))[1000:].mean() == pytest.approx(
        0.05, abs=0.006
    )


def test_a_small_group_gives_no_false_hits_in_skewed_terms():
    rng = np.random.default_rng(0)
    cells = [rng.random((n, 4000)) < 0.05 for n in (20, 1000)]
    means, spread = np.stack([x.mean(0) for x in cells]), np.stack([x.var(0, ddof=1) for x in cells])
    assert (stats.ttest_ind(*(x.astype(float) for x in cells), equal_var=False).pvalue < 1e-4).mean() > 0.2
    assert estimate(contrast_of([0], [0], [20, 1000], samples=False), means, spread).pvalues().min() > 1e-3


@pytest.mark.parametrize("sizes", [(1, 5), (6, 4), (7, 7)])
def test_coupling_weighs_each_cell_as_its_groups_mean_does(sizes):
    *sides, weights = couple(*sizes)
    for side, size in zip(sides, sizes, strict=True):
        assert_allclose(np.bincount(side, weights), np.full(size, 1 / size))


def test_look_alikes_are_the_pairs_that_share_half_their_genes():
    rng = np.random.default_rng(0)
    members = sets([rng.choice(30, rng.integers(1, 25), replace=False) for _ in range(700)], 30)
    expected = cdist(members.toarray(), members.toarray(), "jaccard") <= 0.5
    assert (look_alikes(members).toarray() == expected).all()
