"""exp and log1p for kernels. libm's are scalar calls; these series vectorise, and are good to about 1e-6."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from networkvi._jit import kernel

F32 = np.float32

_intrinsic: Any = intrinsic  # Its signature drops the typing context, which mypy cannot see.


@_intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda c, b, s, args: b.bitcast(
        args[0], c.get_value_type(types.float32)
    )


@_intrinsic
def _as_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda c, b, s, args: b.bitcast(args[0], c.get_value_type(types.int32))


@kernel
def exp(x: Any) -> Any:
    x = F32(-80) if x < F32(-80) else (F32(80) if x > F32(80) else x)
    n = np.floor(x * F32(1 / math.log(2)) + F32(0.5))
    r = x - n * F32(math.log(2))
    series = F32(1 / 6) + r * (F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720)))
    series = F32(1) + r * (F32(1) + r * (F32(0.5) + r * series))
    return series * _as_float(np.int32((np.int32(n) + 127) << 23))


@kernel
def log1p(x: Any) -> Any:
    # 1 + x = m * 2**n with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
    bits = _as_bits(F32(1) + x)
    n = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    excess = x if n == 0 else _as_float(np.int32(bits - (n << 23))) - F32(1)
    s = excess / (excess + F32(2))
    square = s * s
    series = F32(2) + square * (F32(2 / 3) + square * (F32(2 / 5) + square * F32(2 / 7)))
    return F32(n) * F32(math.log(2)) + s * series + F32(0) * x  # The last term passes a NaN on.


@kernel
def log(x: Any) -> Any:
    """For `x` of 1 or more."""
    return log1p(x - F32(1))
