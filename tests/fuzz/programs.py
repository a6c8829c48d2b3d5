"""Short random programs, for faults that no single call shows: views, mutation, control flow and mixed layouts."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from random import Random
from types import ModuleType
from typing import Any, NamedTuple

import torch

# `a` and `b` stand for earlier values, and `d` and `e` for dims. A step that eager refuses is dropped.
_STEPS = (
    # Views
    *("{a}.transpose({d}, {e})", "{a}.movedim({d}, {e})", "{a}.unsqueeze({d})", "{a}.flatten({d})", "{a}.view(-1)"),
    *("{a}.narrow({d}, 1, 2)", "{a}.select({d}, 1)", "{a}[..., ::2]", "{a}[:, :1]", "{a}.unfold({d}, 2, 1)"),
    *("{a}.expand(2, *{a}.shape)", "{a}.reshape({a}.shape[0], -1)", "{a}.diagonal(0, {d}, {e})"),
    # Copies
    *("{a}.contiguous()", "{a}.contiguous(memory_format=torch.channels_last)", "{a}.double()", "{a}.float()"),
    *("{a}.flip({d})", "{a}.roll(1, {d})", "torch.cat([{a}, {b}], {d})", "F.pad({a}, (1, 2))", "{a}.tril()"),
    *(
        "F.pad({a}, (1, 1, 1, 0), 'replicate')",
        "{a}.index_select({d}, torch.tensor([1, 0], device={a}.device))",
        "{a}.repeat_interleave(2, {d})",
    ),
    # Arithmetic
    *("{a} + {b}", "{a} * {b}.sum({d}, keepdim=True)", "torch.where({a} > {b}.mean(), {a}, 1.0)", "{a}.sin()"),
    *("F.logsigmoid({a})", "F.gelu({a})", "{a}.lerp({b}, 0.3)", "{a} @ {a}.mT", "F.glu({a}, {d})"),
    *("{a}.sum({d})", "{a}.amax({d}, keepdim=True)", "{a}.cumsum({d})", "{a}.softmax({d})", "{a}.sort({d}).values"),
    *(
        "{a}.logsumexp({d})",
        "torch.fft.rfft({a}, dim={d}).real",
        "torch.fft.fft2({a}).abs()",
        "torch.linalg.svdvals({a})",
    ),
    # Layers
    *("F.layer_norm({a}, {a}.shape[-1:], eps=0.1)", "F.batch_norm({a}, None, None, training=True, eps=0.1)"),
    *("F.group_norm({a}, 1, eps=0.1)", "F.avg_pool2d({a}, 2)", "F.max_pool2d({a}, 2, 1)", "F.channel_shuffle({a}, 2)"),
    *("F.conv2d({a}, {a}.new_ones(4, {a}.shape[-3], 2, 2))", "F.interpolate({a}, scale_factor=2.0, mode='bilinear')"),
    *("F.pixel_shuffle({a}, 2)", "F.adaptive_avg_pool2d({a}, 2)"),
    # Mutation
    *("{a}.mul_(2)", "{a}.add_({b}.sum())", "{a}.select({d}, 0).zero_()", "{a}.copy_({a}.flip({d}))"),
    # Control flow
    "torch.cond({b}.sum() > -1e9, lambda x: x.flip({d}), lambda x: F.logsigmoid(x), ({a},))",
    "torch.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x.roll(1, {d})), (torch.tensor(0), {a}.clone()))[1]",
)
EXAMPLE, OTHER = 6, 10  # The values of `n` at which a program is traced, and is then run.
_MODULE = "random_program"
_MOST_ELEMENTS = 20_000
_VALUE = re.compile(r"\bv\d+\b")
_SOURCE = """\
import torch
import torch.nn.functional as F

def inputs(n, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return {inputs},

def program(v0, v1):
{steps}
    return {outputs},
"""


class RandomProgram(NamedTuple):
    inputs: tuple[str, ...]  # Their first dim is `n`.
    steps: tuple[tuple[str, str], ...]  # The name of a value, and its expression.

    def __str__(self) -> str:
        read = {name for _, expression in self.steps for name in _VALUE.findall(expression)}
        return _SOURCE.format(
            inputs=", ".join(self.inputs),
            steps="\n".join(f"    {name} = {expression}" for name, expression in self.steps),
            outputs=", ".join(name for name, _ in self.steps if name not in read),
        )

    def load(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """What makes fresh inputs, and the function."""
        module = sys.modules.setdefault(_MODULE, ModuleType(_MODULE))  # Dynamo finds a function's globals by import.
        exec(str(self), vars(module))
        return module.inputs, module.program

    def runs(self) -> bool:
        """In eager, at both sizes, and to modest finite results."""
        make, function = self.load()
        with contextlib.suppress(Exception), torch.compiler.set_stance("force_eager"):
            results = [x for n in (EXAMPLE, OTHER) for x in function(*make(n))]
            return all(x.numel() <= _MOST_ELEMENTS and bool(x.isfinite().all()) for x in results)
        return False

    def without_one_step(self) -> Iterator[RandomProgram]:
        """A step's first operand takes the place of its value."""
        for at, (name, expression) in enumerate(self.steps if len(self.steps) > 1 else ()):
            operand = _VALUE.findall(expression)[0]
            later = ((other, re.sub(rf"\b{name}\b", operand, text)) for other, text in self.steps[at + 1 :])
            yield self._replace(steps=(*self.steps[:at], *later))


def _input(sizes: list[Any], rng: Random) -> str:
    order = rng.choice([list(range(len(sizes))), rng.sample(range(len(sizes)), len(sizes))])
    stored, back = ", ".join(str(sizes[dim]) for dim in order), [order.index(dim) for dim in range(len(order))]
    dtype = rng.choice(["torch.float32"] * 3 + ["torch.float64"])
    return f"torch.randn({stored}, dtype={dtype}, generator=generator).to(device).permute({back})"


def random_program(seed: int) -> RandomProgram:
    rng = Random(seed)
    sizes = ["n", *rng.choices((1, 3, 4, 4, 5), k=rng.choice((1, 2, 3, 3)))]
    program, length = RandomProgram((_input(sizes, rng), _input(sizes, rng)), ()), rng.randint(3, 7)
    while len(program.steps) < length:
        names = ["v0", "v1", *(name for name, _ in program.steps)]
        a, b = rng.choice(names[-2:]), rng.choice(names)
        expression = rng.choice(_STEPS).format(a=a, b=b, d=rng.randint(-2, 2), e=rng.randint(-2, 2))
        longer = program._replace(steps=(*program.steps, (f"v{len(names)}", expression)))
        program = longer if longer.runs() else program
    return program
