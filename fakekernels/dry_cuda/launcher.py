"""Starts Python with the stand-ins loaded. They must be in place before torch is imported."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fakekernels import startup
from fakekernels.dry_cuda import build, state
from fakekernels.dry_cuda.machine import DEFAULT_CAPABILITY, Machine
from fakekernels.errors import UsageError
from fakekernels.protection.policy import Policy

_SETTINGS = {
    # Python overrides of CUDA kernels would hide the C++ ones, and bring compilers of their own.
    "TORCH_DISABLE_NATIVE_JIT": "1",
    # Empty kernels and made-up timings must reach no cache that a real run reads.
    "USE_PYTORCH_KERNEL_CACHE": "0",
    "PYTORCH_TUNABLEOP_ENABLED": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO": "0",
    # These go to Inductor's default folder, whichever folder it is given.
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
}
_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "TORCH_EXTENSIONS_DIR": "extensions",
}
_DROPPED = ("TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND")  # Other cache managers store elsewhere.
_ALLOCATOR_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


def environment(
    capability: str = DEFAULT_CAPABILITY,
    *,
    gpus: int | None = None,
    memory: int | str | None = None,
    world_size: int | None = None,
    rank: int | None = None,
    write: Sequence[str | os.PathLike[str]] = (),
    network: bool = False,
    unprotected: bool = False,
    patch: bool = False,
) -> dict[str, str]:
    """The whole environment for a Python that is to run dry. Builds the stand-ins if need be.

    What it writes is set aside, but for the folders in `write`, and it reaches no server without `network`.
    `patch` turns the rules on in it. The other options are those of the command.
    """
    machine = Machine.of(capability, gpus, memory, world_size, rank)
    folder = build.standins()
    caches = folder.parent / f"caches-{machine.capability}"
    writable = list(map(_writable, [write] if isinstance(write, (str, os.PathLike)) else write))
    policy = Policy([_writable(caches)], writable, network, str(build.cache_root().with_name("set-aside")))
    asked = {startup.PROTECT: "" if unprotected else json.dumps(policy), startup.DRY: "1"}
    return {
        **{name: value for name, value in os.environ.items() if name not in _DROPPED},
        **_SETTINGS,
        **{name: str(caches / subfolder) for name, subfolder in _CACHES.items()},
        **_preloading(folder / build.LOADER),
        **startup.with_hook(asked | ({startup.PATCH: "1"} if patch else {})),
        "TRITON_LIBCUDA_PATH": str(folder),
        **machine.variables(),
        # The pools of cudaMallocAsync are the driver's, so torch's own allocator runs in their place.
        **{
            name: os.environ[name].replace("cudaMallocAsync", "native")
            for name in _ALLOCATOR_SETTINGS
            if name in os.environ
        },
    }


def _writable(folder: str | os.PathLike[str]) -> str:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        cause = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot let the dry run write to {os.fspath(folder)!r}: {cause}") from None
    return os.path.realpath(folder)


def _preloading(loader: Path) -> dict[str, str]:
    preloads = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    others = [each for each in preloads if os.path.basename(each) != loader.name]
    if others != preloads and not state.is_active():  # A command that restarts itself would do so for ever.
        raise UsageError(f"{sys.executable} did not load the dry run's libraries from {loader.parent.parent}")
    if " " not in str(loader):
        return {"LD_PRELOAD": ":".join([*others, str(loader)])}
    # LD_PRELOAD cannot hold a space, but the search path can.
    search = filter(None, [str(loader.parent), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_PRELOAD": ":".join([*others, loader.name]), "LD_LIBRARY_PATH": ":".join(search)}


def command(argv: Sequence[str]) -> list[str]:
    """The hook runs as a script first, since options such as -I would keep Python from loading it."""
    return [sys.executable, "-E", str(startup.HOOK), *argv]


def launch(argv: Sequence[str], capability: str = DEFAULT_CAPABILITY, **options: Any) -> int:
    """Runs `python *argv` dry, and gives its exit status as a shell would: 128 + N after signal N.

    The options are those of `environment`.
    """
    status = subprocess.call(command(argv), env=environment(capability, **options), close_fds=False)
    return status if status >= 0 else 128 - status


def replace_process(argv: Sequence[str], capability: str = DEFAULT_CAPABILITY, **options: Any) -> NoReturn:
    """Turns this process into a dry `python *argv`, so that signals, streams and exit status need no relay."""
    variables = environment(capability, **options)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os.execve(sys.executable, command(argv), variables)
