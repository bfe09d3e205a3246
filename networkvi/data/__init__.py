"""Registration, checks and minibatches. Internal; use :class:`networkvi.NETWORKVI`."""

from networkvi.data._align import padded, unmasked
from networkvi.data._cells import Cells, ThinnedCells
from networkvi.data._collect import Names, Out, choose, choose_terms, collect
from networkvi.data._components import Components, fit_components, scaled_inputs
from networkvi.data._layout import RAW, Covariates, Layout, Setup
from networkvi.data._loader import Loader, Tiles
from networkvi.data._matrix import Matrix, check_structure, holds_counts, stored_bytes
from networkvi.data._minibatch import Measured, Minibatch
from networkvi.data._obs import (
    Labels,
    categorical,
    has_column,
    known_labels,
    label,
    obs_column,
    obs_frame,
    rows_of,
)
from networkvi.data._register import (
    Stamp,
    are_paired,
    extend,
    measured_cells,
    needs_bridge,
    register,
    registration_of,
    set_up,
)
from networkvi.data._sampling import evenly, evenly_by, modality_codes, stand_ins
from networkvi.data._scaler import Inputs, Scaler, depth_free, project_depth_free
from networkvi.data._tables import (
    Data,
    Table,
    find_tables,
    has_layer,
    in_memory,
    named,
    recognise,
    without_controls,
)
from networkvi.data._term_weights import (
    MIN_SD,
    Correlation,
    Sums,
    by_cell,
    correlation,
    covariate_design,
    gene_weights,
    one_hot,
    prior_weights,
    scaled_chunks,
)
