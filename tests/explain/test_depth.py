"""Depth and staining are no signal."""

import mudata
import numpy as np
from numpy.testing import assert_allclose

import networkvi as nvi


def test_protein_activities_do_not_change_with_the_level_of_staining(rich, mosaic):
    brighter, rng = mosaic.copy(), np.random.default_rng(0)
    counts = brighter["protein"].X
    brighter["protein"].X = counts.multiply(rng.integers(1, 30, (counts.shape[0], 1))).tocsr()
    before, after = (rich.get_term_activity(data, modality="protein").X for data in (mosaic, brighter))
    assert np.nanstd(before, axis=0).min() > 0.1
    assert_allclose(after, before, atol=2e-3)


def test_real_atac_activities_do_not_follow_the_library_size(shared):
    peaks = mudata.read_h5mu(shared / "cells/multiome_bmmc_neurips2021_tiny.h5mu")["atac"].copy()
    nvi.NETWORKVI.setup_anndata(peaks)
    terms = nvi.NETWORKVI(peaks).get_term_activity().to_df()
    correlation = terms.corrwith(np.log1p(peaks.to_df().sum(axis=1)))
    assert abs(correlation.median()) < 0.1 and correlation.abs().quantile(0.95) < 0.35
