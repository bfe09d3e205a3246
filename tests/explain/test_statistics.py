import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

from networkvi.explain._attribution import couple
from networkvi.explain._difference import between_cells, between_samples
from networkvi.explain._enrichment import enrichment
from networkvi.explain._redundancy import look_alikes
from networkvi.explain._tally import Side


def sets(rows, n_genes):
    return sp.csr_matrix(np.array([np.isin(np.arange(n_genes), row) for row in rows]))


def test_enrichment_matches_drawing_matched_sets():
    rng = np.random.default_rng(0)
    level = np.arange(300.0)
    change = rng.exponential(1 + level / 50) * rng.choice([-1, 1], 300, p=[0.3, 0.7])
    scores = stats.norm.ppf(stats.rankdata(change) / 301)
    pools = [np.argsort(-change)[:top] for top in (70, 130, 220)]
    rows = [rng.choice(pool, size, replace=False) for pool, size in zip(pools, (5, 9, 30), strict=True)]
    for row, found in zip(rows, enrichment(sets(rows, 300), change, level), strict=True):
        excess = scores[row] - scores.reshape(3, 100).mean(1)[row // 100]
        rest = np.delete(row, excess.argmax())
        drawn = scores[rest // 100 * 100 + rng.integers(100, size=(300_000, len(rest)))].sum(1)
        assert found == pytest.approx(stats.norm.isf((drawn >= scores[rest].sum()).mean()), abs=0.08)


def test_sets_of_highly_expressed_genes_are_not_enriched_when_all_such_genes_rise():
    rng = np.random.default_rng(0)
    level = np.arange(2000.0)
    change = rng.normal(size=2000) + 3 * (level >= 1600)
    members = sets([rng.choice(np.arange(1600, 2000), 30, replace=False) for _ in range(500)], 2000)
    assert (enrichment(members, change, level) > 1.645).mean() <= 0.05
    assert (enrichment(members, change, rng.permutation(level)) > 1.645).all()


def test_single_genes_and_equal_changes_give_no_enrichment():
    level = np.arange(50.0)
    assert enrichment(sets([[49]], 50), level, level) == 0
    assert enrichment(sets([[47, 48, 49]], 50), np.ones(50), level) == 0


def test_the_best_possible_set_is_no_rarer_than_drawing_it():
    change = np.r_[np.zeros(17), np.ones(3)]
    (score,) = enrichment(sets([[17, 18, 19]], 20), change, np.ones(20))
    assert stats.norm.sf(score) == pytest.approx((3 / 20) ** 2, rel=0.5)


@pytest.mark.parametrize(
    ("first", "second"), [(range(6), range(2, 8)), (range(3), range(9)), (range(4), range(2, 7))]
)
def test_partly_paired_samples_keep_their_error_rate(first, second):
    rng = np.random.default_rng(0)
    donors = 2 * rng.normal(size=(9, 20_000))

    def side(samples):
        means = donors[samples] + rng.normal(size=(len(samples), 20_000))
        return Side(np.array(samples), np.full((len(samples), 1), 100), means, 0 * means, means, means)

    assert 0.005 < (between_samples(side(first), side(second)) < 0.05).mean() < 0.07


def test_a_small_group_gives_no_false_hits_in_skewed_terms():
    rng = np.random.default_rng(0)
    cells = [rng.random((n, 4000)) < 0.05 for n in (20, 1000)]
    sides = [
        Side(np.zeros(1), np.array([[len(x)]]), x.mean(0)[None], x.var(0, ddof=1)[None], x, x) for x in cells
    ]
    assert (stats.ttest_ind(*(x.astype(float) for x in cells), equal_var=False).pvalue < 1e-4).mean() > 0.2
    assert between_cells(*sides).min() > 1e-3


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
