"""Compares the guards that a call adds with the rules on and off."""

import itertools

from fakekernels.check.calls import Outcome
from fakekernels.check.fake import new_mode, run_fake


def guards_of(call):
    """None if the fake refuses the call; otherwise its guards and the example value of each symbol."""
    mode = new_mode()
    if run_fake(call, Outcome(), dynamic=True, mode=mode).error:
        return None
    return [guard.expr for guard in mode.shape_env.guards], dict(mode.shape_env.backed_var_to_val)


def added_guards(ours, stock):
    """Our guards that fail on sizes for which all of stock's hold, and so would cause a recompile."""
    if ours is None or stock is None:
        return []
    values = ours[1]
    groups = [[symbol for symbol in values if values[symbol] == value] for value in set(values.values())]
    trials = [
        {**values, **{symbol: change(values[symbol]) for symbol in group}}
        for group, change in itertools.product(
            [*groups, list(values)], (lambda n: n + 1, lambda n: 6 * n, lambda n: n // n + 1)
        )
    ]
    kept = [trial for trial in trials if all(guard.xreplace(trial) for guard in stock[0])]
    return [guard for guard in ours[0] if not all(guard.xreplace(trial) for trial in kept)]
