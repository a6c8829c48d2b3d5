"""Stock beside patched, from one run: `python benchmarks/run.py [PART...] [--rounds N]`.

Times are CPU time, from fresh processes. On a shared machine a core's speed can halve from one second to the next, so
the two sides of a round are held to one core and start each measurement together: the scheduler alternates them every
few milliseconds, and both meet the same conditions. The tables give medians, with half the range.
"""

import argparse
import itertools
import json
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import PIPE

HERE = Path(__file__).parent
READY = "ready"
NOISE = 0.9  # A speed-up above this is not told from none.
SIDES = ("stock", "patched")
MODELS = ("llama-4", "fnet-4", "resnet")
MODELS_WITH_BERT = ("bert-4", *MODELS[1:])
ARCHITECTURES = ("bert", "gpt2", "gemma2", "mixtral", "convnext", "segformer", "regnet", "vitdet", "wav2vec2", "dac")
CASES = ("symbolic_step", "static_step", "export", "dynamic_compile", "static_compile")
PEAK = "peak MB"


def run_together(sides, what, launcher):
    """What each side's process measured. Each waits at every `READY` until the others are there too."""
    with ExitStack() as stack:
        children = []
        for side in sides:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONPATH": str(HERE.parent)}
            environment["CPP_FAKETENSOR"] = str(int(side in ("cpp", "both")))
            environment["FAKEKERNELS"] = str(int(side in ("patched", "both")))
            command = [sys.executable, *launcher, HERE / "measure.py", side, *what]
            child = subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
            children.append(stack.enter_context(child))
        while all(lines := [child.stdout.readline() for child in children]):
            if set(lines) != {f"{READY}\n"}:
                return list(map(json.loads, lines))
            for child in children:
                if hasattr(os, "sched_setaffinity"):
                    os.sched_setaffinity(child.pid, {max(os.sched_getaffinity(0))})
                print(file=child.stdin)
        for child in children:
            child.kill()
    sys.exit(f"{' '.join(what)} failed")


def measure(rounds, *what, groups=(SIDES,), launcher=()):
    """For each side, name -> the value of each round. The sides of a group run together."""
    results = {side: {} for sides in groups for side in sides}
    for sides in groups * rounds:
        for side, values in zip(sides, run_together(sides, what, launcher), strict=True):
            for name, value in values.items():
                results[side].setdefault(name, []).append(value)
    return results.values()


def spread(values, unit=""):
    middle = median(values)
    return f"{middle:.{0 if middle >= 100 else 2}f}{unit} ±{50 * (max(values) - min(values)) / middle:.0f}%"


def ratios(stock, patched):
    return [theirs / ours for theirs, ours in zip(stock, patched, strict=True)]


def compared(stock, patched):
    return [spread(stock), spread(patched), spread(ratios(stock, patched), "x")]


def table(header, rows):
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def calls(rounds):
    stock, patched = measure(rounds, "per_call")
    rows = []
    for name in sorted(stock):
        (theirs, their_guards), (ours, our_guards) = (zip(*side[name], strict=True) for side in (stock, patched))
        rows.append([name, *compared(theirs, ours), f"{their_guards[0]}, {our_guards[0]}"])
    table(["Call, cache off", "Stock µs", "Patched µs", "Speed-up", "Guards: stock, patched"], rows)


def rules(rounds):
    stock, patched = measure(rounds, "every_rule")
    gains = {op: median(ratios(stock[op], patched[op])) for op in stock.keys() & patched.keys()}
    slower = sorted((op for op in gains if gains[op] < NOISE), key=gains.get)
    table(
        ["Overloads timed", "Median speed-up", f"Below {NOISE}x"],
        [[len(gains), f"{median(gains.values()):.2f}x", len(slower)]],
    )
    if slower:
        table(
            ["Slower", "Stock µs", "Patched µs", "Speed-up"], [[op, *compared(stock[op], patched[op])] for op in slower]
        )


def speed_ups(rounds, names, cases, sides=SIDES, launcher=()):
    """A row for each model and side, with its speed-up over stock in each case."""
    rows, gains = [], {side: [] for side in sides[1:]}
    for name in names:
        stock, *others = measure(rounds, "tracing", name, *cases, groups=(sides,), launcher=launcher)
        rows.append([name, "stock", *(spread(stock[case], " s") for case in cases), spread(stock[PEAK], " MB")])
        for side, times in zip(sides[1:], others, strict=True):
            gains[side].append(gain := [ratios(stock[case], times[case]) for case in cases])
            rows.append(["", side, *(spread(each, "x") for each in gain), spread(times[PEAK], " MB")])
    for side, by_model in gains.items() if len(names) > 1 else ():
        means = [list(map(geometric_mean, zip(*each, strict=True))) for each in zip(*by_model, strict=True)]
        rows.append(["geometric mean", side, *(spread(each, "x") for each in means), ""])
    table(["Model", "Side", *cases, "Peak memory"], rows)


def models(rounds):
    speed_ups(rounds, MODELS, CASES)


def large(rounds):
    speed_ups(rounds, ["llama-40"], CASES[:3])


def architectures(rounds):
    """Export, with the batch and the length or the image's height and width dynamic."""
    speed_ups(rounds, ARCHITECTURES, ["export"])


def peers(rounds):
    """Beside the C++ fake mode of torch 2.16, in which the Llama does not run."""
    speed_ups(rounds, MODELS_WITH_BERT, CASES, ("stock", "cpp", "patched", "both"))


def cuda(rounds):
    """In a dry run, since a backward pass needs a device. Stock cannot pad the Llama's symbolic attention mask."""
    cases = [f"{device}{case}" for case in CASES[:2] for device in ("", "cuda_")]
    speed_ups(rounds, MODELS_WITH_BERT, cases, launcher=("-m", "fakekernels", "dry-cuda"))


def profile(rounds):
    """What is left of a compile when patched."""
    rows = []
    for case, name in itertools.product(CASES[3:], MODELS):
        (shares,) = measure(rounds, "profile", name, case, groups=(("patched",),))
        rows.append([case, name, *(f"{median(each):.0f}%" for each in shares.values())])
    table(["Case", "Model", *shares], rows)


def compiled(rounds):
    stock, patched = measure(rounds, "compiled_speed")
    rows = [
        [name, *(["does not compile", spread(ours), ""] if None in stock[name] else compared(stock[name], ours))]
        for name, ours in patched.items()
    ]
    table(["Compiled training step", "Stock ms", "Patched ms", "Speed-up"], rows)


def mending(rounds):
    stock, patched = measure(rounds, "fallbacks")
    rows = [[name, *compared(stock[name], patched[name])] for name in stock]
    table(["200 small fallbacks", "Stock µs", "Patched µs", "Speed-up"], rows)


def overheads(rounds):
    (imports,) = measure(rounds, "import", groups=(("patched",),))
    rows = []
    for what in ("first_call", "checker"):
        stock, patched = measure(rounds, what, groups=(("stock",), ("patched",)))  # The checker uses every core.
        rows += [[name, spread(stock[name]), spread(patched[name])] for name in stock]
    table(["", "Stock", "Patched"], [["import beyond torch's, ms", "", spread(imports["import ms"])], *rows])


if __name__ == "__main__":
    parts = {
        each.__name__: each
        for each in (calls, rules, models, large, architectures, profile, compiled, mending, overheads)
    }
    extras = {each.__name__: each for each in (peers, cuda)}  # They need torch 2.16 with CUDA.
    defaults, parts = list(parts), parts | extras
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all but the last two)"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts) or arguments.rounds < 1:
        parser.error(f"parts must be among {', '.join(parts)}, and rounds at least 1")
    print(f"torch {version('torch')}, Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores")
    for part in arguments.parts or defaults:
        parts[part](arguments.rounds)
