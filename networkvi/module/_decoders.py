"""Dense decoders from the latent space to each modality."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh, logsigmoid, softplus

from networkvi.data import Covariates, Measured, Scaler
from networkvi.module._architecture import COVARIATE_PACE, Architecture
from networkvi.nn import CategoryTable, CovariateTokens, at_least_float32, likelihoods

_OFF = -60.0  # A logit that gives a masked feature no mass and no gradient, and is finite in half precision.
_LEVEL_GAIN = 1.2  # log1p understates a change in low counts.
_LEVEL_SHRINKAGE = 20  # In a panel of about this size or less, the mean is more biology than staining.
_LEVEL_WEIGHT = 10.0
_VARIANCE_FLOOR, _CLIP = 0.1, 4.0  # Keep one stray count from ruling a cell's residuals.


class Decoder(nn.Module):
    """The hidden layer that every decoder starts with."""

    def __init__(self, architecture: Architecture, covariates: Covariates) -> None:
        super().__init__()
        self.first = nn.Linear(architecture.n_latent, architecture.n_hidden)
        self.covariates = CovariateTokens(*covariates, architecture.n_hidden, std=0.0)
        self.norm = nn.LayerNorm(architecture.n_hidden)

    def hidden(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        return self.norm(self.first(z).add(self.covariates.total(codes, values), alpha=COVARIATE_PACE)).relu()

    def expected(self, z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
        """The denoised value of each feature, free of the cell's depth, `(n_cells, n_features)`."""
        raise NotImplementedError

    def as_input(self, expected: Tensor, scaler: Scaler) -> Tensor:
        """What the encoder would read for a cell of typical depth that had these denoised values."""
        raise NotImplementedError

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
    """The two components of each protein's counts at a level of 0, each `(n_cells, n_proteins)`."""

    log_background: Tensor
    log_foreground: Tensor
    foreground_logits: Tensor
    kl: Tensor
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

    def rates(self, z: Tensor, codes: Tensor, values: Tensor, *, sample: bool = False) -> ProteinRates:
        hidden = self.hidden(z, codes, values)
        shift, gap, logits = at_least_float32(self.out(hidden)).chunk(3, dim=-1)
        back = self.prior_mean + COVARIATE_PACE * self.prior_shift(codes[:, 0]) + shift
        log_ratio = self.log_sd - self.prior_log_sd
        kl = 0.5 * ((shift * (-self.prior_log_sd).exp()).square() + (2 * log_ratio).exp() - 1) - log_ratio
        if sample:
            back = back + self.log_sd.exp() * torch.randn_like(back)
        return ProteinRates(
            back.clamp(max=15), (back + softplus(gap)).clamp(max=15), logits, kl, self.level(hidden)
        )

    def forward(
        self, z: Tensor, codes: Tensor, values: Tensor, part: Measured, scaler: Scaler
    ) -> tuple[Tensor, Tensor | None]:
        back, fore, logits, kl, expected_level = self.rates(z, codes, values, sample=True)
        counts, log_theta = part.counts.to_dense(), hardtanh(self.log_theta, -10, 10)
        mask = counts.new_ones(1, counts.shape[1]) if part.mask is None else part.mask
        excess = ((counts.log1p() - scaler.mean) * mask).sum(1, keepdim=True)
        level = _LEVEL_GAIN * excess / (mask.sum(1, keepdim=True) + _LEVEL_SHRINKAGE)
        each = likelihoods.negative_binomial_mixture(counts, back + level, fore + level, log_theta, logits)
        miss = _LEVEL_WEIGHT * (expected_level - level).square()
        return (each * mask).sum(1) - miss[:, 0], (kl * mask).sum(1)

    def expected(self, z: Tensor, codes: Tensor, values: Tensor, *, background: bool = False) -> Tensor:
        back, fore, logits, _, level = self.rates(z, codes, values)
        signal = logits.sigmoid() * (fore + level).exp()
        return signal + (-logits).sigmoid() * (back + level).exp() if background else signal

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
        super().__init__(architecture, covariates)
        self.logits = nn.Linear(architecture.n_hidden, n_features)
        self.region = nn.Parameter(torch.full((n_features,), 2.0))
        self.cell = nn.Parameter(torch.tensor([-1.0, 1.3]))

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
