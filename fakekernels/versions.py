"""Our version, the torch versions we test, and the releases at which real kernels changed."""

import torch

VERSION = "0.1.0"

Version = tuple[int, int]


def minor_version(text: str) -> Version:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


TORCH = minor_version(torch.__version__)
OLDEST_TESTED = (2, 11)
NEWEST_TESTED = (2, 16)

# Each is the first release with the behaviour that it names.
ADDMV_CHECKS_ADDEND_DTYPE = (2, 12)
MSE_BACKWARD_PROMOTES = (2, 12)
CUFFT_TAKES_BFLOAT16 = (2, 14)
FFT_NAMES_DTYPE_ERRORS = (2, 14)
GROUP_NORM_BACKWARD_COPIES_LAYOUT = (2, 14)
GROUP_NORM_REFUSES_EMPTY_EXTENTS = (2, 14)
GROUP_NORM_TAKES_ANY_LAYOUT = (2, 14)
LU_UNPACK_CHECKS_PIVOTS = (2, 14)
POLAR_TAKES_HALF = (2, 14)
REPEATS_MAY_BE_NARROW = (2, 14)
AMINMAX_REFUSES_OVERLAP = (2, 15)
GRID_SAMPLER_TAKES_BICUBIC_VOLUMES = (2, 15)
HARDTANH_CLIPS_UNSIGNED_LIMITS = (2, 15)
LINALG_NAMES_DTYPE_ERRORS = (2, 15)
MKL_FFT_TAKES_EMPTY_BATCHES = (2, 15)
ADAPTIVE_POOL_TAKES_NO_CHANNELS = (2, 16)
QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES = (2, 16)
RRELU_RESIZES_OUT = (2, 16)
