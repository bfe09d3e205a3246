"""The VAE, in scvi-tools' three steps: inference, generative and loss."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from scvi.module.base import BaseModuleClass, LossOutput
from torch import Tensor, nn

from networkvi._modalities import record
from networkvi.data import Covariates, Minibatch
from networkvi.module._architecture import Architecture
from networkvi.module._bridge import Bridge
from networkvi.module._decoders import DECODERS, Decoder
from networkvi.module._encoder import Encoder
from networkvi.module._mixing import Adversary, Mixer
from networkvi.prior import Wiring

_BRIDGE_WEIGHT = 50.0  # As if a target were measured with a standard deviation of 0.1.


class NetworkVAE(BaseModuleClass):
    """An encoder and a decoder for each modality, around one latent space."""

    encoders: Mapping[str, Encoder]
    decoders: Mapping[str, Decoder]
    bridges: dict[str, Bridge]

    def __init__(
        self, wirings: Mapping[str, Wiring], architecture: Architecture, covariates: Covariates
    ) -> None:
        super().__init__()
        self.architecture = architecture
        encoders = {name: Encoder(wiring, architecture, covariates) for name, wiring in wirings.items()}
        decoders = {
            name: DECODERS[record(name).decoder](len(w.features), architecture, covariates)
            for name, w in wirings.items()
        }
        self.encoders, self.decoders = nn.ModuleDict(encoders), nn.ModuleDict(decoders)  # type: ignore[assignment]
        self.bridges = nn.ModuleDict()  # type: ignore[assignment]
        is_sparse = [encoder.is_held for encoder in encoders.values()]
        self.mixer = Mixer(architecture.mixing, is_sparse, architecture.n_latent)
        n_batches = covariates.blocks[0][0]
        self.adversary = Adversary(architecture.n_latent, n_batches) if n_batches > 1 else None
        if not architecture.encode_covariates:
            for encoder in encoders.values():
                for name, parameter in encoder.covariates.named_parameters():
                    parameter.requires_grad_(not name.endswith(("blocks.0", "directions")))

    @property
    def device(self) -> torch.device:
        # Read from a buffer, because DataParallel's replicas have no parameters().
        return next(iter(self.encoders.values())).scaler.mean.device

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        """As in torch. Bridges, whose sizes follow from the cells, are made to fit."""
        for name in self.encoders:
            prefix = f"bridges.{name}."
            if own := {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}:
                self.bridges[name] = Bridge(**own).to(self.device)
        return super().load_state_dict(state_dict, *arguments, **options)

    def target(self, modality: str, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """What the modality's bridge gives for the cells that have it."""
        part = batch.measured[modality]
        return self.bridges[modality](self.encoders[modality].scaler, part, part.take(batch.codes)[:, 0])

    def forward(  # type: ignore[override]
        self,
        tensors: Minibatch,
        get_inference_input_kwargs: dict[str, Any] | None = None,
        loss_kwargs: dict[str, Any] | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any], LossOutput]:
        """The results of the three steps, as scvi-tools expects them."""
        batch = tensors if tensors.codes.device == self.device else tensors.to(self.device)
        inferred = self.inference(**self._get_inference_input(batch, **get_inference_input_kwargs or {}))
        generated = self.generative(**self._get_generative_input(batch, inferred))
        return inferred, generated, self.loss(batch, inferred, generated, **loss_kwargs or {})

    def _get_inference_input(self, tensors: Minibatch) -> dict[str, Any]:  # type: ignore[override]
        return {"batch": tensors}

    def _get_generative_input(  # type: ignore[override]
        self, tensors: Minibatch, inference_outputs: dict[str, Any]
    ) -> dict[str, Any]:
        return {"batch": tensors, "z": inference_outputs["z"], "followed": inference_outputs["followed"]}

    def inference(self, batch: Minibatch) -> dict[str, Any]:
        """The joint posterior (`qzm`, `qzv`, a draw `z`) and each modality's (`means`, `log_vars`)."""
        n_cells, first = batch.n_cells, next(iter(self.encoders.values()))
        zeros = first.head.bias.new_zeros(n_cells, self.architecture.n_latent)
        present = torch.ones(n_cells, 1, dtype=torch.bool, device=zeros.device)
        each: list[tuple[Tensor, ...]] = []
        attention_loss = zeros[:, 0]
        for name, encoder in self.encoders.items():
            if (part := batch.measured.get(name)) is None:
                each.append((zeros, zeros, ~present))
                continue
            mean, log_var, loss = encoder(part, part.take(batch.codes), part.take(batch.values))
            each.append(tuple(part.spread(rows, n_cells) for rows in (mean, log_var, part.take(present))))
            if loss is not None:
                attention_loss = attention_loss + part.spread(loss, n_cells)
        means, log_vars, has = (
            torch.stack(tensors) if len(each) > 1 else tensors[0][None] for tensors in zip(*each, strict=True)
        )
        kept = self.mixer.kept(has) if self.training and len(each) > 1 else has
        mean, log_var = self.mixer(means, log_vars, kept) if len(each) > 1 else each[0][:2]
        variance, noise, followed = log_var.exp(), torch.randn_like(mean), None
        z = mean.addcmul(variance.sqrt(), noise)
        if self.mixer.has_followers and self.training:
            # The same draw for the followers' decoders, whose noise the other encoders must not learn.
            own = (torch.where(self.mixer.follows, part, part.detach()) for part in (means, log_vars))
            centre, log_spread = self.mixer(*own, kept)
            followed = centre.addcmul((log_spread / 2).exp(), noise)
        joint = {"qzm": mean, "qzv": variance, "log_var": log_var, "z": z, "followed": followed}
        return joint | {"means": means, "log_vars": log_vars, "has": has, "attention_loss": attention_loss}

    def generative(self, batch: Minibatch, z: Tensor, followed: Tensor | None = None) -> dict[str, Any]:
        """Each modality's `log_likelihood` and `kl` for each cell; zero for cells that lack it."""
        result: dict[str, dict[str, Tensor]] = {"log_likelihood": {}, "kl": {}}
        for name, decoder in self.decoders.items():
            if (part := batch.measured.get(name)) is None:
                result["log_likelihood"][name] = z.new_zeros(batch.n_cells)
            else:
                own = followed if followed is not None and self.encoders[name].is_held else z
                given = (part.take(per_cell) for per_cell in (own, batch.codes, batch.values))
                log_likelihood, kl = decoder(*given, part, self.encoders[name].scaler)
                result["log_likelihood"][name] = part.spread(log_likelihood, batch.n_cells)
                if kl is not None:
                    result["kl"][name] = part.spread(kl, batch.n_cells)
        return result

    def loss(
        self,
        batch: Minibatch,
        inferred: dict[str, Any],
        generated: dict[str, Any],
        kl_weight: Tensor | float = 1.0,
        adversary_weight: Tensor | float = 0.0,
    ) -> LossOutput:
        """The loss. Penalties stay out of `kl_local`, so that the ELBO is a bound on the likelihood.

        `extra_metrics["cell_loss"]` holds each cell's loss, of which `loss` is the mean.
        """
        kl_z = 0.5 * (inferred["qzm"].square() + inferred["qzv"] - inferred["log_var"] - 1).sum(1)
        kl_background = sum(generated["kl"].values(), torch.zeros_like(kl_z))
        errors = {f"reconstruction_loss_{name}": -each for name, each in generated["log_likelihood"].items()}
        total = sum(errors.values(), inferred["attention_loss"])
        total = total + kl_weight * (kl_z + kl_background)
        if self.architecture.alignment and len(batch.measured) > 1:
            posteriors = inferred["means"], inferred["log_vars"], inferred["has"]
            total = total + self.mixer.penalty(self.architecture.alignment, *posteriors)
        for at, name in enumerate(self.encoders):
            if name in self.bridges and (part := batch.measured.get(name)) is not None:
                miss = (part.take(inferred["means"][at]) - self.target(name, batch)[0]).square().sum(1)
                total = total + _BRIDGE_WEIGHT * part.spread(miss, batch.n_cells)
        if self.adversary is not None and (isinstance(adversary_weight, Tensor) or adversary_weight):
            total = total + self.adversary(inferred["z"], batch.codes[:, 0], adversary_weight)
        kl = {"kl_z": kl_z, "kl_background": kl_background}
        return LossOutput(total.mean(), errors, kl, extra_metrics={"cell_loss": total})

    def marginal_ll(self, tensors: Minibatch, n_mc_samples: int, return_mean: bool = False) -> Tensor | float:
        """An importance-sampled bound on each cell's log-likelihood."""
        batch = tensors.to(self.device)
        inferred, weights = self.inference(batch), []
        for _ in range(n_mc_samples):
            noise = torch.randn_like(inferred["qzm"])
            z = inferred["qzm"] + inferred["qzv"].sqrt() * noise
            generated = self.generative(batch, z)
            ratio = 0.5 * (noise.square() + inferred["qzv"].log() - z.square()).sum(1)
            weights.append(sum(generated["log_likelihood"].values(), ratio) - sum(generated["kl"].values()))
        bound = (torch.stack(weights).logsumexp(0) - math.log(n_mc_samples)).cpu()
        return float(bound.mean()) if return_mean else bound
