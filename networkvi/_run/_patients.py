"""The factors of a run's samples, and their figure."""

import logging
import warnings
from pathlib import Path

import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure

from networkvi import pl, tl
from networkvi._files import atomic_path
from networkvi._run._options import CELL_TYPE, Options
from networkvi.data import Data, has_column, obs_column
from networkvi.model import NETWORKVI, parts_of
from networkvi.report import Analysis

logger = logging.getLogger(__name__)

_MIN_SAMPLES = 8


def factors_of(model: NETWORKVI, analysis: Analysis, options: Options) -> AnnData | None:
    """The factors under the run's design, if it has enough samples."""
    design, samples = analysis.design, analysis.design.samples
    if samples is None or len(samples.values) < _MIN_SAMPLES or analysis.programs is None:
        return None
    logger.info("Finding the factors of the samples.")
    # A batch that training left in, because it coincides with the groups, is left in here too.
    is_corrected = design.batch is not None and design.batch.key == parts_of(model)[0].layout.setup.batch_key
    covariates = design.adjustments if is_corrected else design.covariates
    within = _cell_types(model.adata, samples.codes, [options.proportions, options.within, CELL_TYPE])
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No factor stands out")  # The summary says so.
            return tl.fitted_factors(
                analysis.programs.stream, samples.key, within, covariates, None, is_sampled=True
            )
    except tl.TooFewSamples as error:
        logger.info("No factors were sought. %s", error)
        return None


def _cell_types(data: Data, samples: np.ndarray, keys: list[str | None]) -> str | None:
    """The first of these columns of which most samples have several values."""
    present = (key for key in keys if key and has_column(data, key))
    return next(
        (key for key in present if obs_column(data, key).groupby(samples).nunique().median() > 1), None
    )


def write_figure(factors: AnnData, path: Path) -> None:
    """The samples on the first two factors, beside the loadings of the first."""
    n_types = factors.uns["loadings"]["cell_type"].nunique()
    figure = Figure((11.5 + 0.28 * n_types, 6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[4, 1 + 0.28 * n_types])
    pl.factors(factors, ax=left)
    pl.loadings(factors, ax=right)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120)
