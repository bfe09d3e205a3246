"""Linear models, enrichment and false discovery rates: arrays in, arrays out. Internal."""

from networkvi.stats._clusters import leiden, neighbour_graph, steady_resolution
from networkvi.stats._enrichment import (
    GeneChanges,
    enrichment_pvalues,
    look_alikes,
    normal_scores,
    representatives,
    smallest,
    weighted_change,
)
from networkvi.stats._factors import (
    Factors,
    adjustment,
    count_factors,
    most_factors,
    partial_test,
    regressed,
    with_factors,
)
from networkvi.stats._linear import Confounded, Contrast, Estimate, Formula, Replicates, estimate
from networkvi.stats._multiple import ALPHA, adjusted, adjusted_jointly
from networkvi.stats._sketch import dealt, regions
from networkvi.stats._smooth import Curves, Spline
