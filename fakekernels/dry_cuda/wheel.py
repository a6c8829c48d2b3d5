"""Finds what the stand-ins are built from: the NVIDIA packages that torch's CUDA wheel installs."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

import torch

from fakekernels.errors import UsageError

DRIVER = "cuda"
# Each library that is replaced, and the headers that declare its functions.
HEADERS = {
    DRIVER: "cuda.h",
    "cudart": "cuda_runtime_api.h",
    "nvrtc": "nvrtc.h",
    "cublas": "cublas_api.h",
    "cublasLt": "cublasLt.h",
    "cufft": "cufft*.h",
    "cusolver": "cusolver[DS][np].h",
    "cusparse": "cusparse.h",
    "cudnn": "cudnn*.h",
    "cupti": "cupti_result.h",
    "nccl": "nccl.h",
}
_INSTALL = (
    "Install PyTorch's CUDA wheel with its dependencies, which needs no GPU: "
    "pip install --force-reinstall torch --index-url https://pypi.org/simple"
)


class Library(NamedTuple):
    name: str
    headers: list[Path]
    original: Path | None  # The driver and NVML come with a GPU, not with the wheel.

    @property
    def soname(self) -> str:
        return self.original.name if self.original else {DRIVER: "libcuda.so.1", "nvml": "libnvidia-ml.so.1"}[self.name]


class Wheel(NamedTuple):
    version: str
    libraries: list[Library]
    include_folders: list[Path]


def installed_wheel() -> Wheel:
    """Raises UsageError, saying what to install, if no dry run can be made of this torch."""
    version = str(torch.__version__)
    if sys.platform != "linux":
        raise UsageError(
            f"the dry run needs Linux, and this is {sys.platform}. "
            "Install PyTorch's CUDA wheel in a Linux container, or in WSL on Windows"
        )
    if torch.version.hip or not torch.version.cuda:
        kind = "for ROCm" if torch.version.hip else "without CUDA"
        raise UsageError(f"the dry run needs a CUDA build of torch, and {version} is built {kind}. {_INSTALL}")
    major = torch.version.cuda.partition(".")[0]
    libraries = [_library(name, major) for name in HEADERS]
    # NVIDIA's headers include `crt/`, which of torch's dependencies only Triton is sure to ship.
    crt = _find("nvidia/*/include/crt") or _find("triton/backends/nvidia/include/crt")
    if not crt:
        raise UsageError(f"the dry run needs the CUDA headers in the triton package, which is missing. {_INSTALL}")
    folders = [*(library.headers[0].parent for library in libraries), crt[0].parent]
    return Wheel(version, [*libraries, Library("nvml", [], None)], list(dict.fromkeys(folders)))


def _library(name: str, major: str) -> Library:
    # From CUDA 13 most libraries share one folder. Before, each had its own, and an upgrade leaves those behind.
    for package in (f"nvidia/cu{major}", f"nvidia/{name}" if name in ("cudnn", "nccl") else "nvidia/cu*[a-z]"):
        headers = _find(f"{package}/include/{HEADERS[name]}")
        originals = _find(f"{package}/lib/lib{name}.so.*")
        if headers and name == DRIVER:
            return Library(name, headers[:1], None)
        if headers and originals:
            return Library(name, headers, originals[0])
    raise UsageError(f"the dry run needs NVIDIA's package with lib{name} and its headers, which is missing. {_INSTALL}")


def _find(pattern: str) -> list[Path]:
    """The matches beside torch, or else in the first folder of `sys.path` that has any."""
    for root in (Path(torch.__file__).parent.parent, *map(Path, sys.path)):
        if found := sorted(root.absolute().glob(pattern)):
            return found
    return []
