"""Training with Lightning, on one device or many. Internal; use :meth:`networkvi.NETWORKVI.train`."""

from networkvi.train._checkpoints import start_of, stored_sketch
from networkvi.train._devices import cluster, is_later_rank, needs_fixed_shapes, one_device, resolve
from networkvi.train._job import (
    Job,
    Stopping,
    check_trainer_options,
    default_epochs,
    schedule_of,
    split_cells,
    with_history,
)
from networkvi.train._launch import carry_out
