"""The arguments of the published networkvi 0.2, translated to ours. See docs/migrating.md."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import pandas as pd
from anndata import AnnData

from networkvi.data import Data, Registration, register, registered_as, registration_of
from networkvi.prior import gene_ontology, read_go

P = ParamSpec("P")
R = TypeVar("R")
Options = dict[str, Any]

_FEATURES = {"rna": "genes", "atac": "regions", "protein": "proteins"}
_LAYER_TYPES = {"rna": "expression", "atac": "accessibility", "protein": "protein"}
_MIXING = {"equal": "mean", "universal": "weighted", "cell": "gate", "moe": "gate", "poe": "product"}
_ALIGNMENT = {"jeffreys": "jeffreys", "mmd": "mmd", "none": None}


def translated(
    translate: Callable[[Any, Options], Registration | None],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Let a method take the published keywords too, which `translate` replaces in place.

    If it gives a set-up of the data, that holds for this call alone.
    """

    def decorate(method: Callable[P, R]) -> Callable[P, R]:
        @wraps(method)
        def wrapper(*args: P.args, **options: P.kwargs) -> R:
            data = args[1] if len(args) > 1 else options.get("adata")
            registration = translate(data, options)
            with nullcontext() if registration is None else registered_as(data, registration):
                return method(*args, **options)

        return wrapper

    return decorate


def constructor(data: Data, options: Options) -> Registration:
    """Translate the arguments of `NETWORKVI(...)`."""
    registration = _with_sizes(
        data, {name: options.pop(f"n_{noun}", None) for name, noun in _FEATURES.items()}
    )
    if options.pop("fully_paired", False):
        for name, cells in registration.measured.items():
            if len(cells) < data.n_obs:
                raise ValueError(
                    f"fully_paired=True, but {data.n_obs - len(cells):,} cells have no {name} counts. "
                    "Leave it out: the model finds the missing modalities itself."
                )
    _gene_ids(registration, options)
    _ontology(options)
    _encoders(list(registration.var), options)
    if "modality_weights" in options:
        _put(
            options, "mixing", _MIXING[_pop_choice(options, "modality_weights", _MIXING)], "modality_weights"
        )
    if "modality_penalty" in options:
        penalty = _pop_choice(options, "modality_penalty", _ALIGNMENT)
        _put(options, "alignment", _ALIGNMENT[penalty], "modality_penalty")
    if options.pop("deeply_inject_covariates", False):
        if not options.get("encode_covariates", True):
            raise ValueError(
                "deeply_inject_covariates needs encode_covariates=True; or pass covariate_attention=True."
            )
        _put(options, "covariate_attention", True, "deeply_inject_covariates")
    return registration


def training(_: object, options: Options) -> None:
    """Translate the arguments of `train`."""
    for old, new in (("adversarial_mixing", "adversary"), ("save_best", "restore_best")):
        if old in options:
            _put(options, new, options.pop(old), old)
    for name in ("weight_decay", "eps", "n_epochs_kl_warmup", "n_steps_kl_warmup"):
        if name in options:
            options["plan_kwargs"] = dict(options.get("plan_kwargs") or {})
            _put(options["plan_kwargs"], name, options.pop(name), name)


def query(_: object, options: Options) -> None:
    """Translate the arguments of `load_query_data`."""
    if given := [name for name in ("freeze", "unfreeze_first_layers") if name in options]:
        freeze, first = options.pop("freeze", True), options.pop("unfreeze_first_layers", False)
        _put(options, "unfrozen", not freeze or ("first_layers" if first else False), given[0])


def _put(options: Options, name: str, value: Any, old: str) -> None:
    if name in options:
        raise TypeError(f"{old} and {name} set the same thing: pass only {name}.")
    options[name] = value


def _pop_choice(options: Options, name: str, valid: Any, default: str | None = None) -> str:
    if (value := str(options.pop(name, default)).lower()) not in valid:
        raise ValueError(f"{name} is {value!r}: pass one of {', '.join(map(repr, valid))}.")
    return value


def _with_sizes(data: Data, sizes: dict[str, int | None]) -> Registration:
    """The set-up, with one matrix cut into genes and then peaks where the stated sizes say so."""
    registration = registration_of(data)

    def wrong() -> list[str]:
        return [name for name, n in sizes.items() if n not in (None, len(registration.var.get(name, ())))]

    if isinstance(data, AnnData) and {"rna", "atac"} & set(wrong()):
        n_genes = data.n_vars - (sizes["atac"] or 0) if sizes["rna"] is None else sizes["rna"]
        if 0 <= n_genes <= data.n_vars and sizes["atac"] in (None, data.n_vars - n_genes):
            registration = register(data, replace(registration.layout.setup, split=int(n_genes)))
    for name in wrong():
        raise ValueError(
            f"n_{_FEATURES[name]} is {sizes[name]}, but the data have {len(registration.var.get(name, ()))}. "
            "Leave it out: set-up counts the features."
        )
    return registration


def _gene_ids(registration: Registration, options: Options) -> None:
    genes: Options = {}
    for modality, noun in _FEATURES.items():
        if (ids := options.pop(f"ensembl_ids_{noun}", None)) is not None:
            features = registration.layout.features.get(modality, [])
            if len(ids) != len(features):
                raise ValueError(
                    f"ensembl_ids_{noun} has {len(ids):,} entries for {len(features):,} {noun}: give one for "
                    "each, or leave it out to have them matched by name."
                )
            known = [
                None if pd.isna(id_) or str(id_).lower() in ("", "nan", "none") else str(id_) for id_ in ids
            ]
            genes |= {modality: dict(zip(features, known, strict=True))} if features else {}
    if genes:
        _put(options, "feature_genes", genes, "ensembl_ids_*")


def _ontology(options: Options) -> None:
    obo, annotations, depth = (
        options.pop(name, None) for name in ("obo_file", "map_ensembl_go", "n_layers_encoder")
    )
    if (obo is None) != (annotations is None):
        raise ValueError(
            "obo_file and map_ensembl_go go together. Leave both out to use the bundled ontology."
        )
    if str(options.get("layers_encoder_type")).lower() == "linear" and depth not in (None, 1):
        warnings.warn(
            "n_layers_encoder has no effect on a linear encoder: set its size with n_hidden.", stacklevel=4
        )
    if obo is not None:
        files = (
            [annotations]
            if isinstance(annotations, str) or not hasattr(annotations, "__len__")
            else annotations
        )
        _put(options, "prior", read_go(obo, list(files), max_depth=depth), "obo_file")
    elif depth is not None:
        _put(options, "prior", gene_ontology(max_depth=depth), "n_layers_encoder")


def _encoders(modalities: list[str], options: Options) -> None:
    arguments = {name: f"{prefix}_gene_layer_type" for name, prefix in _LAYER_TYPES.items()}
    given = [name for name in (*arguments.values(), "layers_encoder_type") if name in options]
    source = options.pop("gene_layer_interaction_source", None)
    default = "standard" if source is None else "interaction"
    types = {
        m: _pop_choice(options, name, ("none", "standard", "interaction"), default)
        for m, name in arguments.items()
    }
    types = {name: types.get(name, default) for name in modalities}
    has_terms = _pop_choice(options, "layers_encoder_type", ("go", "linear"), "go") == "go"
    if has_terms and "layers_encoder_type" in given and set(types.values()) == {"none"}:
        types = dict.fromkeys(types, "standard")  # Terms need genes; one unit a gene is the least there is.
    kinds = {
        name: "dense" if kind == "none" else "go" if has_terms else "genes" for name, kind in types.items()
    }
    if given:
        _put(options, "encoder", kinds, given[0])

    interacting = [name for name, kind in types.items() if kind == "interaction"]
    if interacting and source is None:
        raise ValueError(f"{arguments[interacting[0]]}='interaction' needs gene_layer_interaction_source.")
    if interacting:
        _put(options, "interactions", dict.fromkeys(interacting, source), "gene_layer_interaction_source")
    elif source is not None:
        warnings.warn(
            "gene_layer_interaction_source is unused: no gene layer's type is 'interaction'.", stacklevel=4
        )

    for old, new, users in (
        ("standard_gene_size", "gene_units", {"go", "genes"}),
        ("standard_go_size", "term_units", {"go"}),
    ):
        if old in options:
            _put(options, new, options.pop(old), old)
            if not users & set(kinds.values()):
                warnings.warn(f"{old} is unused: no encoder has such a layer.", stacklevel=4)
