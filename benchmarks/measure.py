"""One measurement in this process, printed as JSON: `measure.py SIDE WHAT [MODEL CASE...]`. `run.py` calls it."""

import collections
import contextlib
import functools
import gc
import json
import logging
import resource
import signal
import sys
import time
import traceback
import warnings
from unittest import mock

import torch

REPEATS = 60


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def microseconds(function, repeats=REPEATS):
    return 1e6 * cpu_seconds(lambda: [function() for _ in range(repeats)]) / repeats


def start_together():
    """Waits for the other side, which must call this equally often."""
    print("ready", flush=True)
    sys.stdin.readline()


def settle_collector():
    """Otherwise a collection of all that was imported lands in one side's time or the other's."""
    gc.collect()
    gc.freeze()


def per_call():
    """Microseconds for a call, and the guards that it adds."""
    import workloads

    results = {}
    settle_collector()
    for symbolic in (False, True):
        for name in workloads.calls(workloads.new_mode(), symbolic):
            mode = workloads.new_mode()
            mode.cache_enabled = False
            op, args = workloads.calls(mode, symbolic)[name]
            before = len(mode.shape_env.guards)
            with mode:
                op(*args)
                guards = len(mode.shape_env.guards) - before
                start_together()
                cost = microseconds(functools.partial(op, *args))
            results[f"{name} {'symbolic' if symbolic else 'static'}"] = [cost, guards]
    return results


def every_rule():
    """Microseconds for one static call of each ruled overload that the samples call: the one with the most dims."""
    import fakekernels
    from fakekernels.check.model.settings import Settings
    from fakekernels.check.model.tally import Tally
    from fakekernels.check.runners.fake import make_fakes, new_mode
    from fakekernels.check.sweep.overloads import gather
    from fakekernels.check.sweep.selection import Selection
    from fakekernels.kernels.catalogue import rule_for

    logging.disable()  # Stock logs each refusal.
    if sys.argv[1] == "stock":
        fakekernels.disable()
    gathered = gather(Selection.matching([]), Settings(), Tally())
    settle_collector()
    results = {}
    for cases in sorted(gathered, key=lambda cases: cases[0].call.op):
        if not rule_for(cases[0].call.op, "cpu"):
            continue
        case = max(cases, key=lambda case: sum(len(meta.sizes) for meta in case.call.tensors if meta.numel))
        mode, op = new_mode(), case.call.overload
        args, kwargs = case.call.bind(make_fakes(mode, case.call.tensors))
        start_together()
        with mode, contextlib.suppress(Exception):  # A call that either side refuses is left out.
            op(*args, **kwargs)
            results[case.call.op] = microseconds(functools.partial(op, *args, **kwargs), REPEATS // 2)
    return results


def symbolic_step(module, x, dims, device="cpu"):
    import workloads

    mode = workloads.new_mode()
    named = [*module.named_parameters(), *module.named_buffers()]
    leaves = {name: each.detach().to(device).requires_grad_(each.requires_grad) for name, each in named}
    state = {name: workloads.fake(mode, each) for name, each in leaves.items()}
    x = workloads.fake(mode, x.to(device), dims)

    def step():
        with mode, torch.autograd.set_multithreading_enabled(False):
            torch.func.functional_call(module, state, (x,)).sum().backward()

    return cpu_seconds(step)


def static_step(module, x, dims, device="cpu"):
    return symbolic_step(module, x, (), device)


def export(module, x, dims):
    shapes = (dict.fromkeys(dims, torch.export.Dim.AUTO),)
    return cpu_seconds(lambda: torch.export.export(module, (x,), dynamic_shapes=shapes))


def static_compile(module, x, dims):
    torch.compiler.reset()
    return cpu_seconds(lambda: torch.compile(module, backend="aot_eager")(x).sum().backward())


def dynamic_compile(module, x, dims):
    x = x.clone()
    for dim in dims:
        torch._dynamo.maybe_mark_dynamic(x, dim)
    return static_compile(module, x, dims)


CASES = {each.__name__: each for each in (symbolic_step, static_step, export, dynamic_compile, static_compile)}
CASES |= {f"cuda_{name}": functools.partial(CASES[name], device="cuda") for name in ("symbolic_step", "static_step")}


def tracing(name, *cases):
    """Seconds in each case. A toy model goes first, so that lazy imports are not timed; caches start empty."""
    import sympy
    import workloads
    from torch._subclasses.fake_tensor import FakeTensorMode

    model, results = workloads.model(name), {}
    if "fakekernels" in sys.modules:
        from fakekernels.kernels.catalogue import all_rules

        all_rules()
    for case in cases:
        CASES[case](torch.nn.Linear(3, 3), torch.randn(4, 3), (0,))
        FakeTensorMode.cache_clear()
        sympy.core.cache.clear_cache()
        settle_collector()
        start_together()
        results[case] = CASES[case](*model)
    return results | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


PARTS = {
    "Fake dispatch": ("fakekernels/dispatch/", "fakekernels/kernels/", "short_dispatch", "_subclasses/fake_"),
    "Symbolic sizes": ("sympy/", "sym_node", "symbolic_shapes", "fast/arithmetic", "fast/questions"),
    "FX and proxy tracing": ("torch/fx/", "fast/node_meta"),
    "AOTAutograd": ("_functorch/", "functional_tensor"),
    "Dynamo": ("_dynamo/",),
}


def profile(name, case):
    """Percent of stack samples, by the innermost frame that belongs to a part."""
    samples = collections.Counter()

    def sample(_, frame):
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        parts = (part for file in files for part, marks in PARTS.items() if any(mark in file for mark in marks))
        samples[next(parts, "Other")] += 1

    def sampled(function):
        signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
        function()
        signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, sample)
    with mock.patch(f"{__name__}.cpu_seconds", sampled), mock.patch(f"{__name__}.start_together", samples.clear):
        tracing(name, case)
    return {part: 100 * samples[part] / samples.total() for part in (*PARTS, "Other")}


def compiled_speed():
    """Milliseconds a compiled training step, or None where the model does not compile."""
    from tests.models import MODELS, train_step

    results = {}
    for name, build in MODELS.items():
        torch.compiler.reset()
        module, x = build()
        compiled = torch.compile(module)
        try:
            train_step(compiled, x)
        except Exception:
            compiled = results[name] = None
        start_together()
        if compiled is not None:
            times = [cpu_seconds(lambda: train_step(compiled, x)) for _ in range(300)]  # noqa: B023
            results[name] = 1e3 * sorted(times)[len(times) // 2]
    return results


def fallbacks():
    """Microseconds a call of a compiled graph of 200 small fallbacks, whose fakes are right."""
    library = torch.library.Library("benchmark", "FRAGMENT")  # noqa: TOR901
    library.define("copy(Tensor x) -> Tensor")
    library.impl("copy", torch.clone, "CPU")
    torch.library.register_fake("benchmark::copy", torch.empty_like, lib=library)
    steps = {"aten": lambda x: x.sort().values, "custom": torch.ops.benchmark.copy}
    results, x = {}, torch.rand(2, 3)
    for name, step in steps.items():
        compiled = torch.compile(
            lambda x, step=step: functools.reduce(lambda y, _: step(y), range(200), x), fullgraph=True
        )
        compiled(x)
        settle_collector()
        start_together()
        results[name] = microseconds(functools.partial(compiled, x), 3000)
    return results


def first_call():
    """Milliseconds for the first fake call of a process, in which the rules are loaded, once torch's own are."""
    import workloads

    mode = workloads.new_mode()
    x = workloads.fake(mode, torch.empty(3))
    with mode:
        x.detach()
        settle_collector()
        return {"first fake call, ms": 1e3 * cpu_seconds(x.sin)}


def checker():
    from fakekernels.check.model.settings import Settings
    from fakekernels.check.sweep.full_runs import measure

    start = time.monotonic()
    (tally,) = measure(["fft.*", "linalg.*"], [Settings()], [sys.argv[1] == "stock"], compiled=False)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "checker, calls a second": tally.calls.total() / (time.monotonic() - start),
        "checker, peak MB of a process": peak / 1024,
    }


if __name__ == "__main__":
    side, what, *rest = sys.argv[1:]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    seconds = cpu_seconds(lambda: side in ("patched", "both") and __import__("fakekernels"))
    print(json.dumps({"import ms": 1e3 * seconds} if what == "import" else globals()[what](*rest)))
