"""The optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_SLOW_PACE = 0.1


class Adam(torch.optim.Adam):
    """Adam. The `slow` parameters move a tenth as far, and of a sparse gradient only its rows are touched.

    Dense Adam pays out a rare row's gradient over the steps that follow, through its momentum. Here it is
    paid at once, and the row's second moment decays for the steps that it missed.
    """

    slow: Sequence[Tensor] = ()
    decays: Sequence[tuple[Tensor, float]] = ()
    """Parameters with a weight decay of their own, beside the group's."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if (grad := parameter.grad) is None:
                    continue
                if grad.is_sparse:
                    self._step_rows(parameter, grad.coalesce(), group)
                    parameter.grad = None
                elif (state := self.state.get(parameter)) and state.pop("row_step", None) is not None:
                    # A checkpoint of row-wise steps, resumed on several devices.
                    state.setdefault("exp_avg", torch.zeros_like(parameter))
        for weight, decay in self.decays:
            if weight.grad is None:
                continue
            # A fused step unscales the gradients of half precision itself.
            if (scale := getattr(self, "grad_scale", None)) is None:
                weight.grad.add_(weight.detach(), alpha=decay)
            else:
                weight.grad.addcmul_(weight.detach(), scale, value=decay)
        moved = [(each.detach(), each.detach().clone()) for each in self.slow if each.grad is not None]
        super().step()
        for weight, before in moved:
            weight.lerp_(before, 1 - _SLOW_PACE)
        return loss

    @torch.no_grad()
    def _step_rows(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        state, beta, rows = self.state[parameter], group["betas"][1], grad.indices()[0]
        if not state:
            state |= {"step": parameter.new_zeros(()), "exp_avg_sq": torch.zeros_like(parameter)}
        if "row_step" not in state:
            state["row_step"] = state["step"].to(parameter).repeat(len(parameter), 1)
        step = state["step"].add_(1).to(parameter)
        missed, weights = step - state["row_step"][rows], parameter[rows]
        values = grad.values().addcmul(weights, missed, value=group["weight_decay"])
        moment = state["exp_avg_sq"][rows].mul_(beta**missed).addcmul_(values, values, value=1 - beta)
        state["exp_avg_sq"][rows], state["row_step"][rows] = moment, step
        spread = moment.div_(1 - beta**step).sqrt_().add_(group["eps"])
        parameter[rows] = weights.addcdiv_(values, spread, value=-group["lr"])
