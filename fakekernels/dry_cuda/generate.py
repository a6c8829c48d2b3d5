"""Writes C++ for the functions that need no thought: each makes a handle, gives a small size, or just succeeds."""

from __future__ import annotations

import re
from collections.abc import Iterable

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"\b((?:cu|nvrtc|nccl)\w+)\s*\(([^;{}#]*?)\)\s*;")
_PUBLIC = re.compile(r"(__)?cu|nvrtc|nccl")
_GIVES_TEXT = re.compile(r"Get(Error|Status)(String|Name)$")
_MAKES_HANDLE = re.compile(r"Create|Instantiate|ModuleLoad|LibraryLoad|_create")
_HANDLE = re.compile(r"(cu\w+_t|CU[a-z]\w+|nvrtcProgram|\w+Info_t) ?\* ?\w+")
_SIZE = re.compile(r"(size_t|int) ?\* ?\w*(size|work|bytes)\w*", re.IGNORECASE)
_COMPUTING_LIBRARY = re.compile(r"cublas|cufft|cusolver|cusparse|cudnn")
_BOOKKEEPING = re.compile(r"Create|Destroy|Set|Get|Size|Finalize")
_SMALL_SIZE = 16


def declarations(header: str) -> dict[str, list[str]]:
    """The parameters of each function that it declares."""
    return {
        name: [" ".join(parameter.split()) for parameter in parameters.split(",")]
        for name, parameters in _DECLARATION.findall(_COMMENT.sub("", header))
    }


def driver_functions(header: str) -> set[str]:
    """There is no library to list. Macros give many functions a second name, such as `cuMemAlloc_v2`."""
    return set(re.findall(r"CUDAAPI\s+(cu\w+)", header)) | set(re.findall(r"\bcu[A-Z]\w+_v\d\b", header))


def source(names: Iterable[str], header: str) -> str:
    """The definitions are weak, so a handwritten one takes their place."""
    declared = declarations(header)
    functions = (_function(name, declared.get(name, [])) for name in sorted(names) if _PUBLIC.match(name))
    return '#include "core.h"\n' + "".join(f"EXPORT __attribute__((weak)) {each}\n" for each in functions)


def _function(name: str, parameters: list[str]) -> str:
    if _GIVES_TEXT.search(name):
        return f'const char* {name}() {{ return "an error in the dry run"; }}'
    statements = [
        f"if (a{position}) {assignment};"
        for position, parameter in enumerate(parameters)
        if (assignment := _assignment(name, parameter, f"a{position}"))
    ]
    # Only the registers and stack slots that arguments take must be right, not their types.
    signature = [f"{_slot(each)} a{position}" for position, each in enumerate(parameters)] if statements else []
    if _COMPUTING_LIBRARY.match(name) and not _BOOKKEEPING.search(name):
        statements.append('dry::note_launch("");')
    return f"int {name}({', '.join(signature)}) {{ {' '.join([*statements, 'return 0;'])} }}"


def _assignment(name: str, parameter: str, variable: str) -> str | None:
    if _MAKES_HANDLE.search(name) and _HANDLE.fullmatch(parameter):
        return f"*(void**){variable} = dry::new_handle()"
    if "Size" in name and (size := _SIZE.fullmatch(parameter)):
        return f"*({size[1]}*){variable} = {_SMALL_SIZE}"
    return None


def _slot(parameter: str) -> str:
    return "double" if re.fullmatch(r"(const )?(double|float) \w+", parameter) else "void*"
