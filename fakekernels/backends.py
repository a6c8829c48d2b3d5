"""Which library serves a call."""

import torch

from fakekernels.target import CPU, CUDA, FFT, Linalg, switches  # noqa: F401

CPU_AND_CUDA = CPU | CUDA
cpu_fft = FFT.MKL if torch._C.has_mkl else FFT.POCKETFFT
cuda_linalg: Linalg | None = None  # While a recording is replayed, the library it was made with.


def fft_library(device: torch.device) -> FFT:
    return cpu_fft if device.type == "cpu" else FFT.CUFFT


def linalg_library(device: torch.device) -> Linalg:
    if device.type == "cpu":
        return Linalg.LAPACK
    if cuda_linalg is not None:
        return cuda_linalg
    prefers_magma = torch._C._get_linalg_preferred_backend() == torch._C._LinalgBackend.Magma
    return Linalg.MAGMA if prefers_magma else Linalg.CUSOLVER


def uses_onednn() -> bool:
    return torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()
