"""Our version, the torch versions we test, and the releases at which real kernels changed."""

import re
from typing import Any

import torch

VERSION = "0.3.0"

Version = tuple[int, int]


def minor_version(text: str) -> Version:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


class Unreleased(Exception):
    """The answer turns on a change that this snapshot of torch may or may not have."""


class Snapshot(tuple[int, int]):
    """A nightly or container build. It is named after the release to come, but has only some of its changes."""

    def __lt__(self, other: Any) -> bool:
        if self == other:
            raise Unreleased
        return tuple(self) < other

    def __ge__(self, other: Any) -> bool:
        return not self < other


TORCH = minor_version(torch.__version__)
IS_SNAPSHOT = re.match(r"\d+\.\d+\.0(a|b|\.dev)\d", torch.__version__) is not None
MODELLED: Version = Snapshot(TORCH) if IS_SNAPSHOT else TORCH  # As the rules see it.
SURELY = TORCH[0], TORCH[1] - IS_SNAPSHOT  # The last release whose changes it has.
OLDEST_TESTED = (2, 11)
NEWEST_TESTED = (2, 16)


def is_tested() -> bool:
    return OLDEST_TESTED <= TORCH <= NEWEST_TESTED and not IS_SNAPSHOT


# Each is the first release with the behaviour that it names.
ADDMV_CHECKS_ADDEND_DTYPE = (2, 12)
CUDA_CHOLESKY_SOLVE_IS_TRIANGULAR = (2, 12)
MSE_BACKWARD_PROMOTES = (2, 12)
BMM_OF_OUTER_PRODUCTS_IN_TRITON = (2, 13)
CUDA_RENORM_TAKES_NO_INDICES = (2, 13)
DTENSOR_FAKES_LIE_ON_THE_MESH = (2, 13)  # Or 2.12, which is served either way.
EFFICIENT_ATTENTION_ALIGNS_BYTES = (2, 13)
CUDA_ANGLE_TAKES_HALVES = (2, 14)
CUDA_INDEX_ADD_SCATTERS = (2, 14)
CUFFT_TAKES_BFLOAT16 = (2, 14)
EFFICIENT_ATTENTION_GROUPS_HEADS = (2, 14)
EFFICIENT_ATTENTION_KEEPS_UNUSED_SEEDS_ON_CUDA = (2, 14)
EFFICIENT_ATTENTION_REALIGNS_BIAS = (2, 14)
FFT_NAMES_DTYPE_ERRORS = (2, 14)
FRACTIONAL_POOL_CHECKS_WIDTHS = (2, 14)
GRID_SAMPLER_CHECKS_GRADIENT = (2, 14)
GROUPED_PRODUCT_CHECKS_STRIDES = (2, 14)
GROUPED_PRODUCT_STEPS_OVER_EMPTY_DIMS = (2, 14)
GROUP_NORM_BACKWARD_COPIES_LAYOUT = (2, 14)
GROUP_NORM_REFUSES_EMPTY_EXTENTS = (2, 14)
GROUP_NORM_TAKES_ANY_LAYOUT = (2, 14)
LU_UNPACK_CHECKS_PIVOTS = (2, 14)
POLAR_TAKES_HALF = (2, 14)
REPEATS_MAY_BE_NARROW = (2, 14)
REPLICATION_BACKWARD_CHECKS_CHANNELS = (2, 14)
REPLICATION_REFUSES_EMPTY_RESULTS = (2, 14)
AMINMAX_REFUSES_OVERLAP = (2, 15)
AVG_POOL_BACKWARD_CHECKS_BATCH = (2, 15)
CUDA_GROUP_NORM_KEEPS_CHANNELS_LAST = (2, 15)
GRID_SAMPLER_TAKES_BICUBIC_VOLUMES = (2, 15)
HARDTANH_CLIPS_UNSIGNED_LIMITS = (2, 15)
LINALG_NAMES_DTYPE_ERRORS = (2, 15)
MKL_FFT_TAKES_EMPTY_BATCHES = (2, 15)
REFLECTION_BACKWARD_CHECKS_CHANNELS = (2, 15)
REFLECTION_REFUSES_EMPTY_RESULTS = (2, 15)
REPLICATION_BACKWARD_CHECKS_IMAGES = (2, 15)
ADAPTIVE_POOL_TAKES_NO_CHANNELS = (2, 16)
ATTENTION_CHECKS_ALIGNMENT = (2, 16)
BYTE_UPSAMPLING_IGNORES_BATCH_STRIDE = (2, 16)
HUBER_BACKWARD_PROMOTES = (2, 16)
LDL_FACTOR_LEAVES_MAGMA = (2, 16)
LOGCUMSUMEXP_CHECKS_DTYPE = (2, 16)
QR_AND_TRIANGULAR_OUTS_KEEP_STRIDES = (2, 16)
RRELU_RESIZES_OUT = (2, 16)
