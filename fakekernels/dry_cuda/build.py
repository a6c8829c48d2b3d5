"""Compiles the stand-ins, once for each torch build and each version of their sources."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fakekernels.dry_cuda import generate
from fakekernels.dry_cuda.wheel import Library, Wheel, installed_wheel
from fakekernels.errors import UsageError

# Alone in its folder, which may have to go on the library path.
LOADER = Path("loader", "libfakekernels_dry_cuda_loader.so")
_CORE = "libfakekernels_dry_cuda.so"
_PACKAGE = Path(__file__).parent
_SOURCES = _PACKAGE / "standins"
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pthread", "-w", "-Wl,--as-needed")
_INSTALL = "Install g++ (apt install g++, or dnf install gcc-c++), or name a compiler in CXX"


def standins() -> Path:
    """The folder that holds them, after building them if need be."""
    wheel = installed_wheel()
    folder = cache_root() / f"torch-{wheel.version}-{_digest(wheel)}" / "lib"
    if not folder.is_dir():
        compiler = _compiler()
        try:
            _build_once(folder, wheel, compiler)
        except OSError as error:
            raise UsageError(
                f"cannot build the dry run in {folder.parent}: {error}. XDG_CACHE_HOME chooses another folder"
            ) from None
    return folder


def cache_root() -> Path:
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    root = (chosen if chosen.is_absolute() else Path.home() / ".cache") / "fakekernels" / "dry-cuda"
    if set(str(root)) & set(":;"):
        raise UsageError(f"Linux cannot preload from {root}; set XDG_CACHE_HOME to a path without ':' or ';'")
    return root


def _digest(wheel: Wheel) -> str:
    """A home folder may be shared by machines, and NVIDIA's packages may be upgraded apart from torch."""
    digest = hashlib.sha256(repr((platform.machine(), platform.libc_ver())).encode())
    for path in (*sorted(_SOURCES.rglob("*.[ch]*")), _PACKAGE / "generate.py", _PACKAGE / "build.py"):
        digest.update(path.read_bytes())
    for library in wheel.libraries:
        sizes = [path.stat().st_size for path in (library.original, *library.headers) if path]
        digest.update(repr((library.soname, sizes)).encode())
    return digest.hexdigest()[:16]


def _compiler() -> list[str]:
    if chosen := os.environ.get("CXX", "").strip():
        try:
            command = shlex.split(chosen)
        except ValueError:
            command = [chosen]
        if not shutil.which(command[0]):
            raise UsageError(f"the dry run needs a C++ compiler, and CXX={chosen} names none. {_INSTALL}")
        return command
    if found := shutil.which("c++") or shutil.which("g++"):
        return [found]
    raise UsageError(f"the dry run needs a C++ compiler, and neither c++ nor g++ is on the PATH. {_INSTALL}")


def _build_once(folder: Path, wheel: Wheel, compiler: list[str]) -> None:
    """The folder appears whole or not at all. The lock ends with its process, however that ends."""
    import fcntl  # Windows lacks it, and must get as far as its error message.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return
        for abandoned in folder.parent.glob("building-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
            builder = _Builder(Path(scratch), wheel, compiler)
            builder.build()
            builder.output.rename(folder)


class _Builder:
    def __init__(self, scratch: Path, wheel: Wheel, compiler: list[str]) -> None:
        self._scratch, self._wheel, self._compiler = scratch, wheel, compiler
        self.output = scratch / "lib"

    def build(self) -> None:
        (self.output / LOADER).parent.mkdir(parents=True)
        sonames = ",".join(f'"{library.soname}"' for library in self._wheel.libraries)
        self._compile(LOADER, f"-DSONAMES={sonames}", *_handwritten("loader"))
        self._compile(Path(_CORE), *_handwritten("core"))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(self._build_library, self._wheel.libraries))

    def _build_library(self, library: Library) -> None:
        header = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in library.headers)
        # All of the original's functions, since an extension may call some that torch does not.
        names = _exported_functions(library.original) if library.original else generate.driver_functions(header)
        generated = self._scratch / f"{library.name}.cpp"
        generated.write_text(generate.source(names, header))
        # Torch asks for each symbol under a version, which is its library's soname. NCCL's have none.
        versions = self._scratch / f"{library.name}.map"
        version = library.soname if library.original and library.name != "nccl" else ""
        versions.write_text(f"{version} {{ global: cu*; __cu*; nvrtc*; nccl*; nvml*; dry_cuda_*; local: *; }};")
        linking = ["-Xlinker", f"--version-script={versions}", "-Wl,-rpath,$ORIGIN", str(self.output / _CORE)]
        defines = [f"-DNCCL_VERSION_CODE={code}" for code in re.findall(r"#define NCCL_VERSION_CODE (\d+)", header)]
        self._compile(Path(library.soname), *defines, *_handwritten(library.name), generated, *linking)

    def _compile(self, target: Path, *arguments: str | Path) -> None:
        includes = [f"-I{folder}" for folder in (_SOURCES, *self._wheel.include_folders)]
        naming = [f"-Wl,-soname,{target.name}", "-o", str(self.output / target)]
        _run([*self._compiler, *_FLAGS, *includes, *naming, *arguments, "-ldl"])


def _handwritten(name: str) -> list[Path]:
    return sorted([*_SOURCES.rglob(f"{name}.cpp"), *_SOURCES.rglob(f"{name}_*.cpp")])


def _exported_functions(library: Path) -> set[str]:
    if not shutil.which("nm"):
        raise UsageError("the dry run needs nm, which is not on the PATH. Install binutils")
    rows = (line.split() for line in _run(["nm", "-D", "--defined-only", "-P", library]).splitlines())
    return {name.partition("@")[0] for name, kind, *_ in rows if kind in "TW"}


def _run(command: list[str | Path]) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(
            f"cannot build the dry run, which needs a compiler for C++17: {command[0]} exited with status "
            f"{done.returncode}. {_INSTALL}\n{done.stderr[:2000]}".strip()
        )
    return done.stdout
