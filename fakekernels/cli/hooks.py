"""`fakekernels list --hooks`."""

from __future__ import annotations

import textwrap

from fakekernels.cli import display
from fakekernels.errors import UsageError
from fakekernels.hooks import install
from fakekernels.hooks.hook import WORKAROUND, Group, Hook


def list_hooks() -> None:
    if not install.can_serve():
        raise UsageError("the hooks cannot be loaded on this torch")
    for group in Group:
        display.say(f"{group.value}:")
        for hook in (each for each in install.all_hooks() if each.group is group):
            display.say(f"  {hook.name} ({_state(hook)})")
            for line in (f"Edits {hook.edits}.", hook.why, *_history(hook)):
                display.say(textwrap.fill(line, 120, initial_indent=" " * 6, subsequent_indent=" " * 6))
        display.say("")
    display.say("FAKEKERNELS_SKIP=NAME leaves out a workaround, and FAKEKERNELS_FAST=0 the fast paths.")


def _state(hook: Hook) -> str:
    if not install.is_on(hook):
        return "off" if hook.is_needed else "not needed on this torch"
    return "on" if hook.waits_for == "torch" else f"on, once {hook.waits_for} is imported"


def _history(hook: Hook) -> list[str]:
    if hook.group is not WORKAROUND:
        return []
    fixed = "Fixed in torch {}.{}.".format(*hook.fixed_in) if hook.fixed_in else "No tested release fixes it."
    return [f"{fixed} Upstream: {hook.upstream or 'no issue is known'}."]
