"""Shortcuts through torch's tracing, which change no result.

They pass over steps of torch's and read its objects' private attributes, so they run only on the tested releases. That
is also why they spell torch's private names themselves: where one has gone, they are off and the rules stay on.
"""

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import FAST, Choice, Hook


def _install(choice: Choice, edits: Edits) -> None:
    from fakekernels.hooks.fast import switch  # It needs sympy.

    switch.install(choice, edits)


HOOK = Hook(
    "fast_paths",
    FAST,
    _install,
    edits="FakeTensorMode.__torch_dispatch__, FakeTensor.__new__, SymInt, SymNode, ShapeEnv and FX's node metadata",
    why="Makes tracing faster, and changes no result.",
    waits_for=compat.SYMBOLIC_SHAPES,
)
