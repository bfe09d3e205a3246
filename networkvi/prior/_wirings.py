"""A model's prior: one wiring for each modality."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from networkvi._messages import unknown
from networkvi._modalities import MODALITIES, record
from networkvi.prior._default import default_prior, for_organism
from networkvi.prior._genes import GeneTable, read_genes
from networkvi.prior._peaks import PeakAnnotation
from networkvi.prior._prior import Prior
from networkvi.prior._wire import wire
from networkvi.prior._wiring import Wiring

if TYPE_CHECKING:
    import networkx as nx


class Wirings(Mapping[str, Wiring]):
    """Maps each modality to its :class:`~networkvi.prior.Wiring`. This is `model.prior`."""

    def __init__(self, wirings: Mapping[str, Wiring]) -> None:
        self._wirings = dict(wirings)

    def __getitem__(self, modality: str) -> Wiring:
        if modality not in self._wirings:
            raise KeyError(unknown("modality", modality, self._wirings, "the model"))
        return self._wirings[modality]

    def __iter__(self) -> Iterator[str]:
        return iter(self._wirings)

    def __len__(self) -> int:
        return len(self._wirings)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._wirings.values()))

    @property
    def matches(self) -> pd.DataFrame:
        """What each feature was recognised as, indexed by modality and feature."""
        return pd.concat({name: wiring.matches for name, wiring in self.items()}, names=["modality"])

    def to_networkx(self, *, modality: str | None = None) -> "nx.DiGraph":
        """One modality's graph, by default the first's, with edges from child to parent."""
        return self[modality or next(iter(self))].to_networkx()


def wire_all(
    var: Mapping[str, pd.DataFrame],
    encoder: Mapping[str, str],
    prior: Prior | Mapping[str, Prior | Wiring] | None,
    gene_table: Any,
    feature_genes: Any,
    interactions: Any,
) -> Wirings:
    """Wire each modality's features. A dense encoder gets a wiring with no gene."""
    priors, edges = by_modality(prior, var, "prior"), by_modality(interactions, var, "interactions")
    overrides = _overrides(feature_genes, var)
    if gene_table is not None and not isinstance(gene_table, GeneTable):
        gene_table = read_genes(gene_table)
    default, wirings = None, {}
    for name, features in var.items():
        if isinstance(given := priors.get(name), Wiring):
            if given.modality != name or list(given.features) != list(features.index):
                raise ValueError(f"prior[{name!r}] was wired for other features: pass a Prior instead.")
            wirings[name] = given
        elif encoder[name] == "dense":
            wirings[name] = _unwired(name, features.index)
        else:
            if given is None:
                given = default = default or default_prior(var, gene_table)
            elif isinstance(given, Prior):
                given = for_organism(given, var, gene_table)
            options = {
                "gene_table": gene_table,
                "feature_genes": overrides.get(name),
                "interactions": edges.get(name),
            }
            wirings[name] = wire(features, name, given, **options)
    return Wirings(wirings)


def by_modality(value: Any, modalities: Mapping[str, Any], argument: str) -> dict[str, Any]:
    """A value for all modalities, or a mapping from some of them, as a mapping."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(modalities, value)
    for name in value:
        if name not in modalities:
            raise ValueError(f"{argument}: " + unknown("modality", name, modalities, "the data"))
    return dict(value)


def _overrides(given: Any, var: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    if isinstance(given, PeakAnnotation):
        given = {"atac": given}
    if given is None or (isinstance(given, Mapping) and set(given) <= set(MODALITIES)):
        return by_modality(given or {}, var, "feature_genes")
    overrides: dict[str, dict[str, Any]] = {}
    for feature, genes in dict(given).items():
        # Antibodies first: they need overrides most, and often bear a gene's name.
        owners = (name for name, features in var.items() if feature in features.index)
        owner = min(owners, key=lambda name: record(name).is_genes, default=None)
        if owner is None:
            names = [name for features in var.values() for name in features.index]
            raise ValueError("feature_genes: " + unknown("feature", feature, names, "the data"))
        overrides.setdefault(owner, {})[feature] = genes
    return overrides


def _unwired(modality: str, names: pd.Index) -> Wiring:
    arrays: dict[str, Any] = {field.name: "" if field.type is str else [] for field in fields(Wiring)}
    arrays |= {name: np.full(len(names), "") for name in arrays if name.startswith("feature_")}
    return Wiring.from_arrays(
        arrays | {"modality": modality, "source": "no prior", "features": names.to_numpy()}
    )
