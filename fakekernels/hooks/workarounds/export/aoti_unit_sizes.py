"""AOTInductor checks no guard. Where one says that a derived size is 1, a larger input silently loses elements."""

from __future__ import annotations

import tempfile
from typing import Any

import torch

from fakekernels import compat
from fakekernels.hooks.edits import Edits
from fakekernels.hooks.hook import WORKAROUND, Choice, Hook


def _unit_guards(graph: Any) -> list[Any]:
    """Those over the sizes of the inputs, which the generated code has at hand."""
    values = (node.meta.get("val") for node in graph.module.graph.find_nodes(op="placeholder"))
    sizes: list[Any] = [size for x in values if isinstance(x, torch.Tensor) for size in x.shape]
    known = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
    guards = dict.fromkeys(each.expr for each in graph.sizevars.shape_env.guards)
    return [each for each in guards if each.is_Equality and each.rhs == 1 and each.free_symbols <= known]


def install(choice: Choice, edits: Edits) -> None:
    stock = compat.current("lower_output")

    def lower_output(self: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if self.aot_mode and not (self.is_const_graph or hasattr(self, "parent")):
            for guard in _unit_guards(self):
                check = compat.AssertScalar(guard, f"{guard}, as in the example; export with a larger one,")
                self.register_buffer(check, set_name=True)
                self.register_operation(check)
        return stock(self, target, args, kwargs)

    edits.replace("lower_output", lower_output)


def repro() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.unfold(x, 4, stride=4)

    program = torch.export.export(Model(), (torch.ones(2, 3, 4, 4),), dynamic_shapes=({3: torch.export.Dim.DYNAMIC},))
    with tempfile.TemporaryDirectory() as folder:
        package = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/model.pt2")
        compiled = torch._inductor.aoti_load_package(package)
    torch.testing.assert_close(compiled(x := torch.randn(2, 3, 4, 5)), Model()(x))
    try:
        actual = compiled(x := torch.randn(2, 3, 4, 12))
    except RuntimeError:  # It is refused.
        return
    torch.testing.assert_close(actual, Model()(x))


HOOK = Hook(
    "aoti_unit_sizes",
    WORKAROUND,
    install,
    edits="the lowering of a graph's outputs",
    why="AOTInductor takes a derived size that is 1 in the example for always 1, and is silently wrong elsewhere.",
    waits_for=compat.INDUCTOR_GRAPH,
    repro=repro,
)
