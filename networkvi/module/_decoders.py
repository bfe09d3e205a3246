"""Dense decoders from the latent space to each modality."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh, logsigmoid

from networkvi.data import Covariates, Measured, Scaler
from networkvi.module._architecture import COVARIATE_PACE, Architecture
from networkvi.nn import CategoryTable, CovariateTokens, at_least_float32, likelihoods

_OFF = -60.0  # A logit that gives a masked feature no mass and no gradient, and is finite in half precision.
_LEVEL_GAIN = 1.2  # log1p understates a change in low counts.
_LEVEL_SHRINKAGE = 20  # In a panel of about this size or less, the mean is more biology than staining.
_LEVEL_WEIGHT = 10.0
_PEAK_PRECISION = 8.0  # Times the number of hidden units, so that a logit's prior is the same at any width.
_VARIANCE_FLOOR, _CLIP = 0.1, 4.0  # Keep one stray count from ruling a cell's residuals.


class Decoder(nn.Module):
    """The hidden layer that every decoder starts with."""

    def __init__(self, architecture: Architecture, covariates: Covariates, width: int | None = None) -> None:
        super().__init__()
        width = width or architecture.n_hidden
        self.first = nn.Linear(architecture.n_latent, width)
        self.covariates = CovariateTokens(*covariates, width, std=0.0)
        self.norm = nn.LayerNorm(width)

    def hidden(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        return self.norm(self.first(z).add(self.covariates.total(codes, values), alpha=COVARIATE_PACE)).relu()

    def expected(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        """The denoised value of each feature, free of the cell's depth, `(n_cells, n_features)`."""
        raise NotImplementedError

    def as_input(self, expected: Tensor, scaler: Scaler) -> Tensor:
        """What the encoder would read for a cell of typical depth that had these denoised values."""
        raise NotImplementedError

    def priors(self) -> list[tuple[Tensor, float]]:
        """The weights that have a Gaussian prior, each with its precision."""
        return []

    def library(self, totals: Tensor, scaler: Scaler) -> Tensor:
        """The factor by which cells of these totals scale the denoised values."""
        return totals

    def calibrate(self, part: Measured, scaler: Scaler) -> None:
        """Start at the mean of these cells, so that the first epochs are not spent on learning it."""
        raise NotImplementedError


class RNADecoder(Decoder):
    """Each gene's share of the cell's observed counts."""

    def __init__(self, n_features: int, architecture: Architecture, covariates: Covariates) -> None:
        super().__init__(architecture, covariates)
        self.likelihood = architecture.gene_likelihood
        self.logits = nn.Linear(architecture.n_hidden, n_features)
        self.batch_shift = CategoryTable(covariates.blocks[0], n_features)
        if self.likelihood != "poisson":
            self.log_theta = nn.Parameter(torch.zeros(n_features))
        if self.likelihood == "zinb":
            self.dropout_logits = nn.Linear(architecture.n_hidden, n_features)
            nn.init.constant_(self.dropout_logits.bias, -3.0)

    def forward(
        self, z: Tensor, codes: Tensor, values: Tensor, part: Measured, scaler: Scaler
    ) -> tuple[Tensor, Tensor | None]:
        """Each cell's log-likelihood, and the KL divergence of the decoder's own latent variables, if any."""
        hidden = self.hidden(z, codes, values)
        logits = self._logits(hidden, codes)
        if part.mask is not None:
            # All cells of a matrix have the same genes.
            logits = logits._replace(levels=torch.where(part.mask[:1], logits.levels, _OFF))
        if self.likelihood == "poisson":
            return likelihoods.poisson(part.counts, logits.dense()), None
        theta = hardtanh(self.log_theta, -10, 10).exp()
        if self.likelihood == "nb":
            return likelihoods.negative_binomial(part.counts, logits, theta), None
        return likelihoods.zero_inflated(
            part.counts, logits.dense(), theta, self.dropout_logits(hidden)
        ), None

    def expected(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        return self._logits(self.hidden(z, codes, values), codes).dense().softmax(-1)

    def residuals(self, z: Tensor, codes: Tensor, values: Tensor, part: Measured) -> Tensor:
        """Clipped Pearson residuals of the counts, `(n_cells, n_features)`; zero for a masked gene."""
        counts, shares = part.counts.to_dense(), self.expected(z, codes, values)
        if part.mask is not None:
            shares = shares * part.mask / (shares * part.mask).sum(1, keepdim=True)
        mean = shares * counts.sum(1, keepdim=True)
        excess = 0 if self.likelihood == "poisson" else mean.square() / self.log_theta.clamp(-10, 10).exp()
        return ((counts - mean) / (mean + excess + _VARIANCE_FLOOR).sqrt()).clamp(-_CLIP, _CLIP)

    def _logits(self, hidden: Tensor, codes: Tensor) -> likelihoods.Logits:
        # Each batch has its own level for each gene, so that a query can fit one with the decoder frozen.
        levels = self.batch_shift.shifted(self.logits.bias, COVARIATE_PACE, codes[:, 0])
        return likelihoods.Logits(hidden, self.logits.weight, *levels)

    def as_input(self, expected: Tensor, scaler: Scaler) -> Tensor:
        return (expected * scaler.depth).log1p()

    @torch.no_grad()
    def calibrate(self, part: Measured, scaler: Scaler) -> None:
        self.logits.bias.copy_(scaler.share.log() - scaler.share.log().mean())


class ProteinRates(NamedTuple):
    """What sets the two components of each protein's counts, each `(n_cells, n_proteins)`."""

    shift: Tensor
    """How far the log background lies from its prior."""
    log_background: Tensor
    gap: Tensor
    foreground_logits: Tensor
    level: Tensor
    """The level that is expected of each cell, `(n_cells, 1)`."""


class ProteinDecoder(Decoder):
    """A mixture of background and foreground; the background has a log-normal prior for each batch.

    Both scale with the cell's observed level of staining, of which `z` need only predict the mean. Were the
    level left to `z`, the other encoders would learn its noise by heart, and impute that.
    """

    def __init__(self, n_features: int, architecture: Architecture, covariates: Covariates) -> None:
        super().__init__(architecture, covariates)
        self.out = nn.Linear(architecture.n_hidden, 3 * n_features)
        self.level = nn.Linear(architecture.n_hidden, 1)
        nn.init.zeros_(self.level.weight)
        self.prior_mean = nn.Parameter(torch.zeros(n_features))
        self.prior_shift = CategoryTable(covariates.blocks[0], n_features)
        self.prior_log_sd = nn.Parameter(torch.full((n_features,), -1.0))
        self.log_sd = nn.Parameter(torch.full((n_features,), -2.0))
        self.log_theta = nn.Parameter(torch.full((n_features,), 1.5))

    def rates(self, z: Tensor, codes: Tensor, values: Tensor) -> ProteinRates:
        hidden = self.hidden(z, codes, values)
        shift, gap, logits = at_least_float32(self.out(hidden)).chunk(3, dim=-1)
        priors, rows = self.prior_shift.shifted(self.prior_mean, COVARIATE_PACE, codes[:, 0])
        return ProteinRates(shift, priors.index_select(0, rows) + shift, gap, logits, self.level(hidden))

    def forward(
        self, z: Tensor, codes: Tensor, values: Tensor, part: Measured, scaler: Scaler
    ) -> tuple[Tensor, Tensor | None]:
        shift, back, gap, logits, expected_level = self.rates(z, codes, values)
        counts, log_theta, sd = part.dense, hardtanh(self.log_theta, -10, 10), self.log_sd.exp()
        mask = counts.new_ones(1, counts.shape[1]) if part.mask is None else part.mask.to(counts.dtype)
        excess = ((counts.log1p() - scaler.mean) * mask).sum(1, keepdim=True)
        level = _LEVEL_GAIN * excess / (mask.sum(1, keepdim=True) + _LEVEL_SHRINKAGE)
        back = back.addcmul(sd, torch.randn_like(back))
        log_likelihood = likelihoods.negative_binomial_mixture(
            counts, back, gap, logits, level, log_theta, mask
        )
        miss = (expected_level - level).square().squeeze(1)
        precision = (-2 * self.prior_log_sd).exp() / 2
        kl = torch.addcmul(
            precision * sd * sd + (self.prior_log_sd - self.log_sd - 0.5), shift * shift, precision
        )
        return log_likelihood.sub(miss, alpha=_LEVEL_WEIGHT), (kl if part.mask is None else kl * mask).sum(1)

    def expected(self, z: Tensor, codes: Tensor, values: Tensor, *, background: bool = False) -> Tensor:
        _, back, gap, logits, level = self.rates(z, codes, values)
        back, fore = likelihoods.components(back, gap, level)
        signal = logits.sigmoid() * fore.exp()
        return signal + (-logits).sigmoid() * back.exp() if background else signal

    def as_input(self, expected: Tensor, scaler: Scaler) -> Tensor:
        return expected.log1p()

    @torch.no_grad()
    def calibrate(self, part: Measured, scaler: Scaler) -> None:
        logs = (part.counts.to_dense() + 0.5).log()
        if part.mask is not None:
            logs = torch.where(part.mask, logs, torch.nan)
        low, high = logs.nanquantile(logs.new_tensor([0.25, 0.95]), dim=0).nan_to_num(0.0)
        self.prior_mean.copy_(low)
        self.out.bias.view(3, -1)[1] = (high - low).clamp(min=0.5).expm1().log()


class ATACDecoder(Decoder):
    """The chance to see a peak: its accessibility, times a factor for the cell and one for the region."""

    def __init__(self, n_features: int, architecture: Architecture, covariates: Covariates) -> None:
        # This layer is most of a step's cost, and sparse peaks fit no better through a wider one.
        narrow = min(architecture.n_hidden, max(architecture.n_hidden // 2, 2 * architecture.n_latent))
        super().__init__(architecture, covariates, narrow if architecture.narrow_peaks else None)
        self.logits = nn.Linear(self.first.out_features, n_features)
        self.region = nn.Parameter(torch.full((n_features,), 2.0))
        self.cell = nn.Parameter(torch.tensor([-1.0, 1.3]))

    def priors(self) -> list[tuple[Tensor, float]]:
        # A peak may be seen in fewer cells than it has weights, and would learn those cells by heart.
        return [(self.logits.weight, _PEAK_PRECISION * self.logits.in_features)]

    def log_cell_factor(self, depth: Tensor) -> Tensor:
        """Rises with the cell's depth, given as a multiple of the typical one."""
        return logsigmoid(self.cell[0] + self.cell[1] * depth.clamp(min=1e-4).log())

    def forward(
        self, z: Tensor, codes: Tensor, values: Tensor, part: Measured, scaler: Scaler
    ) -> tuple[Tensor, Tensor | None]:
        logits, log_region = (self.logits.weight @ self.hidden(z, codes, values).T).T, logsigmoid(self.region)
        if part.mask is not None:
            log_region = torch.where(part.mask[0], log_region, _OFF)
        log_cell = self.log_cell_factor(scaler.totals(part) / scaler.depth)
        return likelihoods.bernoulli(part.counts, logits, self.logits.bias, log_cell, log_region), None

    def expected(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        return self.logits(self.hidden(z, codes, values)).sigmoid()

    def as_input(self, expected: Tensor, scaler: Scaler) -> Tensor:
        return expected * self.region.sigmoid() * self.cell[0].sigmoid()

    def library(self, totals: Tensor, scaler: Scaler) -> Tensor:
        return self.log_cell_factor(totals / scaler.depth).exp()

    @torch.no_grad()
    def calibrate(self, part: Measured, scaler: Scaler) -> None:
        seen = self.log_cell_factor(scaler.totals(part) / scaler.depth).exp().mean() * self.region.sigmoid()
        self.logits.bias.copy_(((scaler.mean + 0.5 / len(part.counts)) / seen).clamp(max=0.9).logit())


DECODERS = {"shares": RNADecoder, "mixture": ProteinDecoder, "bernoulli": ATACDecoder}
