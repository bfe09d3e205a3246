"""The study design that the command line names, and its checks before training."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from networkvi import explain
from networkvi._messages import with_flag
from networkvi.cli._options import CLUSTER, Options, name_of
from networkvi.data import Data, Labels, obs_column
from networkvi.infer import Reading
from networkvi.model import NETWORKVI, parts_of
from networkvi.prior import Collection, read_collection


def design_options(options: Options) -> dict[str, Any]:
    """The keyword arguments of a design."""
    return {
        "within": options.within,
        "covariate_keys": [*options.covariates, *options.categorical_covariates],
        "interaction": options.interaction,
        "trend": options.trend,
        "categorical": [options.batch_key, *options.categorical_covariates],
    }


def needs_clusters(data: Data, options: Options) -> bool:
    """Whether the run has to find clusters: for its groups, or because an option names their column."""
    is_named = CLUSTER in (options.groupby, options.within, options.interaction, options.proportions)
    return options.groupby is None or (is_named and CLUSTER not in data.obs)


def check_design(data: Data, options: Options) -> None:
    """Refuse a design in which nothing can be tested, as far as that shows before there are clusters."""
    if needs_clusters(data, options):
        roles: dict[str, Any] = dict.fromkeys(
            name
            for name in ("groupby", "within", "interaction", "proportions")
            if getattr(options, name) == CLUSTER
        )
        options = replace(options, **roles)
    keys = design_options(options)
    for key in filter(None, [options.within, options.interaction, *keys["covariate_keys"]]):
        obs_column(data, key)
    for flag, key in (("--sample-key", options.sample_key), ("--proportions", options.proportions)):
        if key is not None and len(values := Labels.of(data, key).values) < 2:
            what = "samples" if flag == "--sample-key" else "cell types"
            raise ValueError(f"{flag} needs two {what} or more, and obs[{key!r}] has {values}.")
    if options.pseudobulk:
        try:
            explain.require_pydeseq2()
        except ImportError as error:
            raise ValueError(str(error)) from None
    if options.groupby is not None:
        with _naming_flags(obs_column(data, options.groupby).dtype.kind in "iuf" and not options.trend):
            design = explain.Design.of(
                data, options.groupby, None, options.reference, options.sample_key, **keys
            )
            # One comparison is enough to go on. Those that cannot be made get a warning later.
            next(explain.contrasts(design, np.ones(data.n_obs, dtype=bool), strict=False))


def read_gene_sets(model: NETWORKVI, options: Options) -> dict[str, Collection]:
    """Each further collection by name, once it is known to match the data."""
    fitted, cells = parts_of(model)
    found: dict[str, Collection] = {}
    for path in options.gene_sets:
        found[name_of(path)] = collection = read_collection(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Said when it is tested.
                reading = Reading(fitted.modality(None))
                explain.term_stream(fitted, cells, cells.data, reading, collection, options.all_genes)
        except ValueError as error:
            raise ValueError(f"--gene-sets {path} does not fit the data. {error}") from None
    return found


@contextmanager
def _naming_flags(is_numeric: bool) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "covariate_keys" in str(error):
            with_flag(error, "covariate_keys is --covariates")
        elif is_numeric:
            with_flag(error, "--trend tests the slope along a column of numbers")
        raise
