"""Custom operators whose fakes are right for contiguous inputs at most, beside some that are right."""

import torch

from fakekernels import layouts


def define(name, real, fake, schema="(Tensor x) -> Tensor", namespace="planted"):
    def kernel(*args, **kwargs):
        return real(*args, **kwargs)

    op = torch.library.custom_op(f"{namespace}::{name}", kernel, mutates_args=(), schema=schema)
    if fake:
        op.register_fake(fake)
    return op


def _dense(x):
    return x.clone(memory_format=torch.contiguous_format)


FAKES = {
    "densifies": torch.empty_like,
    "follows": lambda x: x.new_empty(x.shape),
    "column_major": lambda x: x.new_empty(x.shape),
    "widens": torch.empty_like,
    "gradient": lambda x: x.new_empty(x.shape),
    "product": lambda a, b, *, scale=1.0: a.new_empty(a.shape[0], b.shape[1]),
    "sorted": lambda x: (x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)),
}
densifies = define("densifies", _dense, FAKES["densifies"])
follows = define("follows", torch.clone, FAKES["follows"])
column_major = define("column_major", lambda x: _dense(x.mT).mT, FAKES["column_major"])
widens = define("widens", lambda x: x.to(torch.float64, copy=True), FAKES["widens"])
fakeless = define("fakeless", _dense, None)
product = define(
    "product",
    lambda a, b, scale=1.0: (b.t() @ a.t()).t(),
    FAKES["product"],
    "(Tensor a, Tensor b, *, float scale=1.0) -> Tensor",
)
sorted_ = define("sorted", lambda x: tuple(x.sort()), FAKES["sorted"], "(Tensor x) -> (Tensor, Tensor)")
padded = define(
    "padded", lambda x: torch.from_numpy(x.new_zeros(*x.shape, 2).numpy()[..., 0, None])[..., 0], layouts.contiguous
)

gradient = define("gradient", torch.clone, FAKES["gradient"])
wrong_backward = define("wrong_backward", _dense, layouts.contiguous)
wrong_backward.register_autograd(lambda context, grad: gradient(grad))

right = define("right", lambda x: x * 2, layouts.elementwise)
all_nan = define("all_nan", lambda x: torch.full_like(x, torch.nan), torch.empty_like)


def _insisting(x):
    torch._check(x.is_contiguous(), lambda: "needs a contiguous input")
    return _dense(x)


insists = define("insists", _insisting, layouts.contiguous)
