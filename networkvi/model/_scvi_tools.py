"""What scvi-tools' base classes promise, and NetworkVI does in another way or not at all."""

from typing import Any, NoReturn

from networkvi.data import Data
from networkvi.infer import Manager
from networkvi.model._core import Core


class _NoTrainer:
    """Unlike a property, this lets scvi-tools' own runner set a trainer."""

    def __get__(self, model: object, owner: type) -> Any:
        if model is None:
            return self
        raise AttributeError(
            "NETWORKVI keeps no trainer, since it may train in other processes: read model.history, or pass "
            "logger= or callbacks= to train."
        )


class ScviToolsMixin(Core):
    """Each of these works, or says by name that it does not."""

    trainer = _NoTrainer()

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the model's set-up."""
        self.adata_manager.view_registry(hide_state_registries)

    def transfer_fields(self, adata: Data) -> Manager:
        """Check other data, and give scvi-tools' view of them. No method needs this."""
        return self.adata_manager.transfer_fields(adata)

    @classmethod
    def register_manager(cls, adata_manager: Any) -> NoReturn:
        """Not supported."""
        _refuse("register_manager", "call setup_anndata or setup_mudata")

    def update_setup_method_args(self, setup_method_args: Any) -> NoReturn:
        """Not supported."""
        _refuse("update_setup_method_args", "set the data up again, and build a new model")

    @classmethod
    def convert_legacy_save(cls, *_: Any, **__: Any) -> NoReturn:
        """Not supported."""
        _refuse("convert_legacy_save", "NETWORKVI.load opens the models of every release")

    def posterior_predictive_sample(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported."""
        _refuse(
            "posterior_predictive_sample, which PosteriorPredictiveCheck needs",
            "compare counts with get_normalized_expression(library_size='latent'), or models by get_elbo",
        )


def _refuse(name: str, fix: str) -> NoReturn:
    raise NotImplementedError(f"NETWORKVI does not support {name}: {fix}.")
