"""How our own samples are written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from fakekernels.schemas import has_kernel


class Sample(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    refused: bool | None = False  # What eager is expected to do; None expects nothing.


def sample(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Sample:
    return Sample(function, args, kwargs)


def probe(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Sample:
    """A sample that eager may accept or refuse."""
    return Sample(function, args, kwargs, refused=None)


def operators(names: str) -> list[Any]:
    """Those of these aten operators that this torch has."""
    return [getattr(torch.ops.aten, name) for name in names.split() if hasattr(torch.ops.aten, name)]


class Maker:
    """Makes random tensors of the dtype and on the device under test."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype

    def __call__(self, *sizes: int, dtype: torch.dtype | None = None, grad: bool = False) -> torch.Tensor:
        dtype = dtype or self.dtype
        differentiable = dtype.is_floating_point or dtype.is_complex
        low, high = (0.1, 0.9) if differentiable else (0, 2) if dtype == torch.bool else (1, 4)
        return torch.testing.make_tensor(
            sizes, dtype=dtype, device=self.device, low=low, high=high, requires_grad=grad and differentiable
        )

    def has_kernel(self, op: Any) -> bool:
        return has_kernel(op, torch.device(self.device).type.upper())

    def indices(self, bound: int, *sizes: int) -> torch.Tensor:
        return torch.randint(bound, sizes, device=self.device)

    def exactly(self, values: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)


FLOAT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
EVERY_DTYPE = None
LAPACK_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
OWN_SOURCES: dict[str, Callable[[str, torch.dtype], Iterator[Sample]]] = {}
Generator = Callable[[Maker], Iterator[Sample]]


def source(
    name: str, dtypes: tuple[torch.dtype, ...] | None = None, *, only_on: str | None = None
) -> Callable[[Generator], Generator]:
    """Register a generator of samples under a name that globs can match, like an OpInfo's."""

    def register(generate: Generator) -> Generator:
        def samples(device: str, dtype: torch.dtype) -> Iterator[Sample]:
            if (dtypes is None or dtype in dtypes) and only_on in (None, torch.device(device).type):
                # What eager is expected to do is stated for float32; in other dtypes it may lack a kernel.
                for each in generate(Maker(device, dtype)):
                    yield each if dtype == torch.float32 else each._replace(refused=None)

        OWN_SOURCES[name] = samples
        return generate

    return register
