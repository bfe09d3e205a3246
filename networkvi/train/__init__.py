"""Training with Lightning, on one device or many. Internal; use :meth:`networkvi.NETWORKVI.train`."""

from networkvi.train._devices import cluster, resolve
from networkvi.train._job import Job, Stopping, n_epochs, with_history
from networkvi.train._launch import carry_out
from networkvi.train._options import check_trainer_options, schedule_of, split_cells
