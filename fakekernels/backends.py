"""Which library serves a call."""

import enum

import torch

CPU = frozenset({"cpu"})
# ROCm presents its devices as "cuda" but runs other libraries, which we do not model.
CPU_AND_CUDA = CPU if torch.version.hip else frozenset({"cpu", "cuda"})


class FFT(enum.Enum):
    MKL = "mkl"
    POCKETFFT = "pocketfft"
    CUFFT = "cufft"


class Linalg(enum.Enum):
    LAPACK = "lapack"
    CUSOLVER = "cusolver"
    MAGMA = "magma"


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


def switches() -> tuple[object, ...]:
    """The global flags by which kernels choose a library, and so a layout. A cached answer holds only under them."""
    c = torch._C
    libraries = c._get_mkldnn_enabled(), c._get_nnpack_enabled(), c._get_cudnn_enabled()
    return *libraries, c._get_linalg_preferred_backend() == c._LinalgBackend.Magma, torch.get_num_threads() > 1
