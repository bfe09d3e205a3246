"""A `Fitted` value, and what follows from it for given cells. Internal; use :class:`networkvi.NETWORKVI`."""

from networkvi.data import Names, Out, choose, choose_terms, collect
from networkvi.infer._decoded import Batches, Reading, as_measured, decoded, decoded_table, inputs, library
from networkvi.infer._embedding import Embedding, embed, posterior
from networkvi.infer._fitted import CHUNK, Fitted, chunk_size, evenly
from networkvi.infer._format import Folder, Stored, model_path, read_model, write_model
from networkvi.infer._integration import checked_mixing, for_query, integrated
from networkvi.infer._joining import LINKS, joined, match_confidence
from networkvi.infer._labels import CLASSIFIER, NOVELTY, novelty, or_unknown, probabilities, transfer_labels
from networkvi.infer._migrations import for_checkpoint
from networkvi.infer._scvi import Manager, differential
from networkvi.infer._sketch import training_sketch
from networkvi.infer._start import start_at_components
