"""Kernels warn, and the fake mode logs a traceback for every refusal."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from fakekernels.compat import trace_log


@contextmanager
def quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    handlers, trace_log.handlers = trace_log.handlers, []  # Or torch 2.11 and 2.12 gather a stack for every symbol.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        trace_log.handlers = handlers
        logging.disable(level)
