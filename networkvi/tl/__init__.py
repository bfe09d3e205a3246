"""Terms, programs and their tests, from counts alone. No function here needs a model."""

from networkvi.tl._annotate import NoMarkers, annotate, cell_types, in_tissue
from networkvi.tl._columns import MIN_CELLS, names_samples
from networkvi.tl._comparisons import Compared, compare
from networkvi.tl._depth import BLOCK
from networkvi.tl._design import Design, DesignOptions, check_options
from networkvi.tl._factors import TooFewSamples, fitted_factors, sample_factors
from networkvi.tl._programs import (
    ProgramScores,
    StoredScores,
    about_programs,
    differential_programs,
    discover_programs,
    program_rows,
    program_table,
    programs_of,
    rank_terms,
    ranked_programs,
    score_programs,
    searched_programs,
    varying_terms,
)
from networkvi.tl._replicates import contrasts
from networkvi.tl._samples import (
    differential_genes,
    differential_proportions,
    gene_samples,
    gene_table,
    proportion_samples,
    proportion_table,
    require_pydeseq2,
)
from networkvi.tl._source import CountOptions, Source, with_features
from networkvi.tl._tables import adjust, stacked
from networkvi.tl._tally import Scores
from networkvi.tl._term_scores import TermScores, sets_of
from networkvi.tl._terms import differential_terms, ranked_terms, term_activity, term_comparisons, term_table

__all__ = [
    "CountOptions",
    "DesignOptions",
    "annotate",
    "differential_genes",
    "differential_programs",
    "differential_proportions",
    "differential_terms",
    "discover_programs",
    "rank_terms",
    "sample_factors",
    "score_programs",
    "term_activity",
]
