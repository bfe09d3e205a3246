"""Training on several devices. `NETWORKVI.train` uses these for `strategy="dp"` and `strategy="ddp"`."""

from networkvi.parallel._data_parallel import DataParallelPassthrough
from networkvi.parallel._distributed import DistributedDataParallel
from networkvi.parallel._wrapped import WrappedModel

__all__ = ["DataParallelPassthrough", "DistributedDataParallel", "WrappedModel"]
