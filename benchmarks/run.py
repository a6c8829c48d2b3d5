"""Stock beside patched, from one run: `python benchmarks/run.py [calls] [models] [large] [compiled] [overheads]`.

Times are CPU time. Each measurement has a fresh process, and the two sides take turns. The tables give medians, and
half the range as a share of the median.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

HERE = Path(__file__).parent
SIDES = ("stock", "patched")
MODELS = ("llama-4", "fnet-4", "resnet")
MODES = ("fake_step", "export", "cold_compile")


def measure(rounds, *what, sides=SIDES):
    """For each side, name -> the value of each round."""
    results = {side: {} for side in sides}
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONPATH": str(HERE.parent)}
        for side in sides * rounds:
            command = [sys.executable, HERE / "measure.py", side, *what]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if done.returncode:
                sys.exit(f"{side} {' '.join(what)} failed:\n{done.stderr}")
            for name, value in json.loads(done.stdout.splitlines()[-1]).items():
                results[side].setdefault(name, []).append(value)
    return results.values()


def spread(values):
    middle = median(values)
    return f"{middle:.{0 if middle >= 100 else 2}f} ±{50 * (max(values) - min(values)) / middle:.0f}%"


def compared(stock, patched):
    return [spread(stock), spread(patched), f"{median(stock) / median(patched):.2f}x"]


def table(header, rows):
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def calls(rounds):
    stock, patched = measure(rounds, "per_call")
    rows = []
    for name in sorted(stock):
        (theirs, floor, their_guards), (ours, _, our_guards) = (
            zip(*side[name], strict=True) for side in (stock, patched)
        )
        rows.append([name, *compared(theirs, ours), f"{median(floor):.0f}", f"{their_guards[0]}, {our_guards[0]}"])
    table(["Call, cache off", "Stock µs", "Patched µs", "Speed-up", "Floor µs", "Guards: stock, patched"], rows)


def models(rounds, names=MODELS):
    rows, ratios = [], {mode: [] for mode in MODES}
    for name in names:
        stock, patched = measure(rounds, "tracing", name)
        for mode in MODES:
            rows.append([name, mode, *compared(stock[mode], patched[mode])])
            ratios[mode].append(median(stock[mode]) / median(patched[mode]))
    means = [["geometric mean", mode, "", "", f"{geometric_mean(each):.2f}x"] for mode, each in ratios.items()]
    table(["Model", "Mode", "Stock s", "Patched s", "Speed-up"], rows + means * (len(names) > 1))


def large(rounds):
    models(rounds, ["llama-40"])


def compiled(rounds):
    stock, patched = measure(rounds, "compiled_speed")
    rows = [
        [name, *(["does not compile", spread(ours), ""] if None in stock[name] else compared(stock[name], ours))]
        for name, ours in patched.items()
    ]
    table(["Compiled training step", "Stock ms", "Patched ms", "Speed-up"], rows)


def overheads(rounds):
    (imports,) = measure(rounds, "import", sides=("patched",))
    rows = []
    for what in ("first_call", "checker"):
        stock, patched = measure(rounds, what)
        rows += [[name, spread(stock[name]), spread(patched[name])] for name in stock]
    table(["", "Stock", "Patched"], [["import beyond torch's, ms", "", spread(imports["import ms"])], *rows])


if __name__ == "__main__":
    parts = {each.__name__: each for each in (calls, models, large, compiled, overheads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts) or arguments.rounds < 1:
        parser.error(f"parts must be among {', '.join(parts)}, and rounds at least 1")
    print(f"torch {version('torch')}, Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores")
    for part in arguments.parts or parts:
        parts[part](arguments.rounds)
