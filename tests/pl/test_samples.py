import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from networkvi import pl


@pytest.fixture
def table():
    rows = {"sample": list("abcabd"), "side": ["case"] * 3 + ["control"] * 3, "value": np.arange(6.0)}
    return pd.DataFrame(rows).assign(group="case", term="t", name="T", adjusted=lambda t: 2 * t["value"])


def test_each_sample_is_a_dot_over_its_side_and_pairs_are_joined(table):
    ax = pl.samples(table, ax=Figure().subplots())
    ticks = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
    for dots, side, values in zip(ax.collections, ticks, ([0, 2, 4], [6, 8, 10]), strict=False):
        assert_allclose(dots.get_offsets(), np.column_stack([np.full(3, ticks[side]), values]), atol=0.1)
    assert [list(line.get_ydata()) for line in ax.lines] == [[6, 0], [8, 2]]
    assert list(ticks) == ["case", "control"] and ax.get_ylabel().startswith("adjusted")


def test_a_trend_has_its_numbers_along_the_axis(table):
    ax = pl.samples(table.assign(side=np.arange(6.0) ** 2), adjusted=False, ax=Figure().subplots())
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([np.arange(6) ** 2, np.arange(6)]))
    with pytest.raises(ValueError, match="pass term="):
        pl.samples(pd.concat([table, table.assign(term="u")]))
