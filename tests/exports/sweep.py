"""Exports each OpInfo entry with every size dynamic, and lists those whose program refuses sizes that eager takes.

    python -m tests.exports.sweep [--stock] [NAME ...]

With the patch, the exit status says whether the list differs from `refused_sizes.tsv`, which gives each entry's reason.
"""

import argparse
import itertools
import logging
import sys
import warnings
from pathlib import Path

import torch
from torch.export import Dim, export
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import fakekernels
from tests.support import Call

LISTED = dict(line.split("\t") for line in Path(__file__).with_name("refused_sizes.tsv").read_text().splitlines())
MOST_SAMPLES = 40


def largest_sample(entry):
    """The one with the most dims that can be dynamic."""
    dtypes = [each for each in (torch.float32, torch.int64, torch.cfloat) if each in entry.supported_dtypes("cpu")]
    samples = itertools.islice(entry.sample_inputs("cpu", dtypes[0]), MOST_SAMPLES) if dtypes else ()
    calls = [tree_flatten(((each.input, *each.args), each.kwargs)) for each in samples]
    calls = [call for call in calls if all(x.layout is torch.strided and x.numel() for x in tensors_of(call[0]))]
    return max(calls, key=lambda call: len(dynamic_sizes(tensors_of(call[0]))), default=([], None))


def tensors_of(leaves):
    return [each for each in leaves if isinstance(each, torch.Tensor)]


def dynamic_sizes(tensors):
    return [size for x in tensors for size in x.shape if size > 1]


def grown(x, sizes):
    """Repeats its elements, so that indices and probabilities stay valid. The layout stays that of the example."""
    result = x
    for dim, size in enumerate(x.shape):
        result = result.index_select(dim, torch.arange(sizes.get(size, size)) % size)
    return result.contiguous()


def other_inputs(tensors):
    """Equal sizes stay equal. Each grows alone, and then all together."""
    sizes = sorted(set(dynamic_sizes(tensors)))
    changes = [{size: new} for size in sizes for new in (size + 1, 2 * size)]
    return [[grown(x, change) for x in tensors] for change in [*changes, {size: 3 * size for size in sizes}]]


def seeded(function, tensors):
    torch.manual_seed(42)  # As OpInfo does within its random operators, which a program does not record.
    return function(*(x.clone() for x in tensors))


def judge(entry):
    """None if there is nothing to judge, "" if the program takes every size, and else what refused."""
    torch.manual_seed(0)
    leaves, structure = largest_sample(entry)
    tensors = [x.contiguous() for x in tensors_of(leaves)]

    def function(*given):
        given = iter(given)
        args, kwargs = tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], structure)
        return entry.op(*args, **kwargs)

    taken = []
    for inputs in other_inputs(tensors) if dynamic_sizes(tensors) else ():
        try:
            taken.append((inputs, seeded(function, inputs)))
        except Exception:
            continue
    try:
        dims = tuple({dim: Dim.AUTO for dim, size in enumerate(x.shape) if size > 1} for x in tensors)
        program = taken and export(Call(function), tuple(tensors), dynamic_shapes=(dims,)).module()
    except Exception:
        return None
    try:
        for inputs, expected in taken:
            actual = seeded(program, inputs)
            if "empty" not in entry.name:
                torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
    except Exception as error:
        return " ".join(str(error).split())[:100]
    return "" if taken else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    if options.stock:
        fakekernels.disable()
    verdicts = {}
    for entry in op_db:
        if not options.names or entry.full_name in options.names:
            verdicts[entry.full_name] = verdict = judge(entry)
            if verdict or (verdict == "" and entry.full_name in LISTED):
                print(
                    entry.full_name,
                    verdict or "takes every size",
                    LISTED.get(entry.full_name, "NEW"),
                    sep="\t",
                    flush=True,
                )
    judged = {name for name, verdict in verdicts.items() if verdict is not None}
    refusing = {name for name in judged if verdicts[name]}
    print(
        f"{len(refusing)} of {len(judged)} refuse a size; {len(verdicts) - len(judged)} do not export or take no other"
    )
    sys.exit(not options.stock and refusing != judged & LISTED.keys())


if __name__ == "__main__":
    main()
