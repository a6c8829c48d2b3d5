"""Assertions for test suites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fakekernels.check.model.calls import Describer
from fakekernels.check.user.crosscheck import crosscheck
from fakekernels.compat import tree_leaves
from fakekernels.layouts.symbolic import hint

__all__ = ["assert_fake_matches", "assert_strides_inline"]


def assert_fake_matches(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None, **options: Any
) -> None:
    """Like `fakekernels.crosscheck`, but raises AssertionError with the report if there is a finding."""
    __tracebackhide__ = True
    report = crosscheck(fn, args, kwargs, **options)
    if not report.ok:
        raise AssertionError(str(report))


def assert_strides_inline(result: Any, expected: str) -> None:
    """Compare the dtype, sizes and strides of each tensor in `result`, real or fake, with a snapshot.

    `expected` is a triple-quoted literal, which running with EXPECTTEST_ACCEPT=1 rewrites in place.
    """
    from expecttest import assert_expected_inline

    __tracebackhide__ = True
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    if not tensors:
        raise TypeError(f"result holds no tensor: got {type(result).__name__}")
    assert_expected_inline("\n".join(str(Describer(hint)(each)) for each in tensors), expected, skip=1)
