"""The back end for fixed shapes: dense tiles, and `embedding_bag` for every sparse product."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag, leaky_relu, logsigmoid

from networkvi.nn._peak_kernels import MAX_PROBABILITY
from networkvi.nn._plain import mixture as mixture
from networkvi.nn._rna_kernels import MIN_MEAN

if TYPE_CHECKING:
    from networkvi.nn._graph import Graph


def _bags(table: Tensor, rows: Tensor, starts: Tensor, weight: Tensor) -> Tensor:
    return embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weight)


class _BagWalk(torch.autograd.Function):
    """Three operators a level on the way up, and two on the way down."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, graph: "Graph"
    ) -> Tensor:
        values, weight = inputs.new_empty(len(centre), inputs.shape[1]), weight.detach()
        torch.sub(inputs, centre[: graph.n_inputs, None], out=values[: graph.n_inputs])
        for a, b, first, last in graph.levels:
            nodes = slice(graph.n_inputs + a, graph.n_inputs + b)
            total = _bags(values, graph.source[first:last], graph.level_start[a:b], weight[first:last])
            torch.sub(leaky_relu(total, slope, inplace=True), centre[nodes, None], out=values[nodes])
        ctx.save_for_backward(values, weight, centre)
        ctx.slope, ctx.graph = slope, graph
        return values[graph.n_inputs :]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, centre), graph = ctx.saved_tensors, ctx.graph
        n_inputs, outgoing = graph.n_inputs, weight[graph.fan_edge]
        slopes = torch.full_like(grad_out, ctx.slope, memory_format=torch.contiguous_format)
        rows = slopes.masked_fill_(values[n_inputs:] > -centre[n_inputs:, None], 1) * grad_out

        def passed_down(a: int, b: int, first: int, last: int) -> Tensor:
            return _bags(rows, graph.fan_row[first:last], graph.fan_start[a:b], outgoing[first:last])

        for a, b, first, last in reversed(graph.fan_levels[1:]):
            if last > first:
                own = slice(a - n_inputs, b - n_inputs)
                rows[own].addcmul_(passed_down(a, b, first, last), slopes[own])
        # Autograd takes each edge's product in place, where two gathers would hold edges × cells.
        with torch.enable_grad():
            weight = weight.detach().requires_grad_()
            sums = _bags(values, graph.source, graph.indptr[:-1], weight)
        grad_inputs = passed_down(*graph.fan_levels[0]) if ctx.needs_input_grad[0] else None
        return grad_inputs, *torch.autograd.grad(sums, weight, rows), None, None, None


walk = _BagWalk.apply


def linear(inputs: Tensor, weight: Tensor, graph: "Graph") -> Tensor:
    return _bags(inputs.contiguous(), graph.source, graph.indptr[:-1], weight)


def log_zero_and_count(counts: Tensor, logits: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
    """The negative binomial's log-probability of zero, and what each count adds to it."""
    ratio = logits.softmax(1) * counts.sum(1, keepdim=True) / theta
    binomial = torch.lgamma(counts + theta) - torch.lgamma(theta) - torch.lgamma(counts + 1)
    log_ratio = ratio.log1p()
    return -theta * log_ratio, binomial + counts * ((ratio + MIN_MEAN / theta).log() - log_ratio)


class _NegativeBinomial(torch.autograd.Function):
    """With its derivatives written out, which takes half of autograd's operators."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, theta: Tensor, counts: Tensor) -> Tensor:
        shares = logits.softmax(1)
        mean = (shares * counts.sum(1, keepdim=True)).add_(MIN_MEAN)
        both, spread, log_ratio = counts + theta, mean + theta, (mean / theta).log1p_()
        each = both.lgamma().sub_(theta.lgamma()).sub_((counts + 1).lgamma_())
        each.addcmul_(counts, (mean / spread).log_()).addcmul_(theta, log_ratio, value=-1)
        ctx.save_for_backward(shares, theta, both, log_ratio, (counts - mean).div_(spread))
        return each.sum(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        shares, theta, both, log_ratio, error = ctx.saved_tensors
        d_theta = both.digamma().sub_(theta.digamma()).sub_(log_ratio).sub_(error)
        pull = error * theta
        pull.addcmul_(shares, pull.sum(1, keepdim=True), value=-1)
        return pull.mul_(grad[:, None]), grad.contiguous() @ d_theta, None


negative_binomial = _NegativeBinomial.apply


def bernoulli(logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor, counts: Tensor) -> Tensor:
    log_p = logsigmoid(logits + bias) + log_cell[:, None] + log_region
    return torch.where(counts > 0, log_p, torch.log1p(-MAX_PROBABILITY * log_p.exp())).sum(1)
