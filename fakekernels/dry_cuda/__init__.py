"""The dry run: PyTorch's CUDA host code over stand-ins for NVIDIA's libraries. Metadata is true; no kernel runs."""

from fakekernels.dry_cuda.launcher import environment, launch, replace_process
from fakekernels.dry_cuda.machine import CAPABILITIES, DEFAULT_CAPABILITY
from fakekernels.dry_cuda.state import capability, computed_reads, is_active, plausible_answers

__all__ = [
    "CAPABILITIES",
    "DEFAULT_CAPABILITY",
    "capability",
    "computed_reads",
    "environment",
    "is_active",
    "launch",
    "plausible_answers",
    "replace_process",
]
