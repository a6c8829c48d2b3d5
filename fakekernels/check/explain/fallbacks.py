"""The operators whose real kernels Inductor calls. A wrong fake of one crashes compiled code."""

import functools

from fakekernels import compat
from fakekernels.compat import OpOverload
from fakekernels.schemas import dotted, is_dispatched

# Inductor's own passes put these into CPU graphs. They are extern kernels like the fallbacks, but in no table.
_EMITTED_ON_CPU = (
    "mkldnn::_convolution_pointwise",
    "mkldnn::_convolution_transpose",
    "mkldnn::_linear",
    "mkl::_mkl_linear",
)


@functools.cache
def inductor_fallbacks() -> frozenset[str]:
    """The aten and oneDNN overloads that the installed Inductor leaves to their real kernels."""
    listed = (
        op for op in compat.current("inductor_fallbacks") if isinstance(op, OpOverload) and op.namespace == "aten"
    )
    emitted = (dotted(name) for name in compat.all_operator_names() if name.startswith(_EMITTED_ON_CPU))
    # TorchScript's builtins on numbers share the namespace, and get listed with their operator's other overloads.
    return frozenset({str(op) for op in listed if is_dispatched(op)} | set(emitted))
