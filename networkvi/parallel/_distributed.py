"""One process for each device."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.hooks import RemovableHandle


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """:class:`torch.nn.parallel.DistributedDataParallel` for mosaic data and sparse layers.

    Ranks negotiate which parameters they used, so one may lack a modality. Buffers are sent once, at
    the start, and not in each step. `no_sync()` accumulates gradients as in torch.

    Parameters
    ----------
    module
        The module, already on this rank's device.
    **kwargs
        Passed to torch's class.
    """

    def __init__(self, module: nn.Module, **kwargs: Any) -> None:
        super().__init__(module, **{"find_unused_parameters": True, **kwargs})
        self.broadcast_buffers = kwargs.get("broadcast_buffers", False)
        self._sync_hooks: OrderedDict[int, Callable[[Any], object]] = OrderedDict()
        # A weak reference, because the collector cannot see a cycle that runs through torch's reducer.
        super().register_comm_hook(weakref.ref(self), _synchronise)

    def register_comm_hook(self, hook: Callable[[Any], object]) -> RemovableHandle:  # type: ignore[override]
        """Call `hook(self)` before each synchronisation of gradients, until the handle is removed."""
        handle = RemovableHandle(self._sync_hooks)
        self._sync_hooks[handle.id] = hook
        return handle

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """The module's state, with no `module.` prefix."""
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load a state that has no `module.` prefix."""
        return self.module.load_state_dict(state_dict, strict, assign)


def _synchronise(reference: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    wrapper = reference()
    if bucket.index() == 0:
        for hook in list(wrapper._sync_hooks.values()):
            hook(wrapper)
    return allreduce_hook(wrapper.process_group, bucket)
