import ast
import contextlib
import inspect
import json
import logging
import re
import sys
from pathlib import Path

import pytest
import torch

import fakekernels
from fakekernels import compat
from tests.support import ROOT, output_of

SOURCES = [*sorted((ROOT / "fakekernels").rglob("*.py")), ROOT / "pytest_fakekernels.py"]
PYTHONS_OWN = {"_replace", "_asdict", "_fields", "_field_defaults", "_getframe", "_exit"}
PRIVATE = re.compile(r"(^|\.)(_[^_]|experimental)")


def without_repro(tree):
    """A workaround's repro is a user's program, which only the tests run."""
    return ast.Module([each for each in tree.body if getattr(each, "name", None) != "repro"], [])


def private_names(tree):
    for node in ast.walk(without_repro(tree)):
        if isinstance(node, ast.Import):
            names = [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{each.name}" for each in node.names]
        else:
            names = []
        yield from (name for name in names if name.startswith("torch") and PRIVATE.search(name))
        if isinstance(node, ast.Attribute) and PRIVATE.match(node.attr) and node.attr not in PYTHONS_OWN:
            owner = ast.unparse(node.value)
            if owner != "self" and not re.match(r"(torch\.ops\.)?(aten|mkldnn|mkl)$", owner):
                yield ast.unparse(node)
        is_lookup = isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr")
        if is_lookup and isinstance(node.args[1], ast.Constant) and PRIVATE.match(node.args[1].value):
            yield ast.unparse(node)


def test_the_search_for_private_names_finds_each_kind():
    code = "import torch._C\nfrom torch.utils import _pytree\nop._schema\ngetattr(op, '_name')\naten._to_copy"
    assert len(list(private_names(ast.parse(code)))) == 4


def test_only_compat_and_the_fast_paths_spell_a_private_name_of_torch():
    found = {
        str(path.relative_to(ROOT)): names
        for path in SOURCES
        if path.parent.name not in ("compat", "fast", "inside")  # The rules do without the last two.
        if (names := list(private_names(ast.parse(path.read_text(encoding="utf-8")))))
    }
    assert found == {}


def test_every_name_in_compat_is_used_and_exists():
    text = "".join(path.read_text(encoding="utf-8") for path in SOURCES)
    assert [name for name in compat._PATHS if len(re.findall(rf"\b{name}\b", text)) < 2] == []
    assert all(hasattr(*compat.place_of(name)) for name in compat._PATHS)


def test_each_function_of_torch_that_the_patch_calls_or_wraps_has_its_parameters_tried():
    text = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "fakekernels" / "hooks").rglob("*.py"))
    wrapped = {*re.findall(r'edits\.replace\("(\w+)"', text), *re.findall(r'"((?:compile|lower|trace|one)_\w+)"', text)}
    with fakekernels.disabled():
        groups = (*compat.GROUPS.values(), *compat.names.WORKAROUNDS.values())
        functions = {name for group in groups for name in group if inspect.isroutine(compat.current(name))}
        in_python = {name for name in functions if hasattr(compat.current(name), "__code__")}
    assert len(in_python) > 40
    assert in_python - wrapped - compat.interfaces.CALLS.keys() == set()


def test_each_attribute_of_torchs_objects_that_the_patch_reads_is_public_or_tried():
    import sympy

    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    ours |= {
        each.target.id
        for node in nodes
        if isinstance(node, ast.ClassDef)
        for each in node.body
        if isinstance(each, ast.AnnAssign)
    }
    ours |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    ours |= {node.id for node in nodes if isinstance(node, ast.Name) and node.id.isupper()}
    ours |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)} - {
        "decomp_layers"
    }
    graph, schema = torch.fx.symbolic_trace(lambda x: x), torch.ops.aten.add.Tensor._schema
    torchs = (
        torch.Tensor,
        torch.device,
        torch.dtype,
        graph,
        graph.graph,
        graph.graph.output_node(),
        schema,
        schema.arguments[0],
    )
    pythons = (
        str,
        list,
        dict,
        set,
        property,
        Exception,
        sys._getframe(),
        dir.__call__,
        (lambda: 0).__code__,
        contextlib.ExitStack,
    )
    known = {name for each in (*torchs, *pythons, sympy.Symbol, logging.Logger, Path, re.Pattern) for name in dir(each)}
    known |= set(torch.ops.aten.relu.overloads())
    tried = {
        name for group in compat.interfaces.ATTRIBUTES.values() for names in group.values() for name in names.split()
    }
    unknown = set()
    for path, tree in trees.items():
        if path.parent.name in ("serve", "conform", "dispatch"):
            imported = {
                (x.asname or x.name)
                for node in ast.walk(tree)
                if isinstance(node, (ast.Import, ast.ImportFrom))
                for x in node.names
            }
            for node in ast.walk(tree):
                if isinstance(node, ast.Attribute) and ast.unparse(node).split(".")[0] not in {*imported, "aten"}:
                    unknown.add(node.attr)
    assert sorted(name for name in unknown - ours - known - tried if not name.startswith("_")) == []


# One fork for each name, since importing torch takes seconds.
WITHOUT_EACH_NAME = """
    import contextlib, importlib, json, os, sys, traceback, warnings
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode
    import torch._dynamo, torch._inductor.compile_fx_subproc, torch._inductor.compile_fx, torch.distributed.tensor

    sys.modules["fakekernels"] = type(torch)("fakekernels")  # Its compat, without the patch.
    sys.modules["fakekernels"].__path__ = ["{root}/fakekernels"]
    compat = vars(importlib.import_module("fakekernels.compat"))
    for name in [name for name in sys.modules if name.startswith("fakekernels")]:
        del sys.modules[name]

    def edited():
        holder = registry["aten::geqrf"].fake_impl if "aten::geqrf" in registry else None
        methods = [each for each in vars(FakeTensorMode).values() if callable(each)]
        return methods, holder and holder.kernels or [], torch.compiler.config.cache_key_tag

    def program():
        clear_cache()
        try:
            with FakeTensorMode():
                return torch.nn.functional.logsigmoid(torch.empty(3, 4).t()).stride()
        except Exception as error:
            return type(error)

    class Without:
        def __init__(self, owner, name):
            vars(self).update(owner=owner, name=name)

        def __getattr__(self, name):
            return getattr(object() if name == self.name else self.owner, name)

    class Absent:
        def __get__(self, *_):
            raise AttributeError

    def delete(name):
        owner, attribute = compat["place_of"](name)
        with contextlib.suppress(AttributeError, TypeError):
            delattr(owner, attribute)
        if not hasattr(owner, attribute):
            return
        if isinstance(owner, type):  # It inherits the attribute.
            setattr(owner, attribute, Absent())
        elif isinstance(owner, type(torch)):  # A module of settings.
            del owner._config[attribute]
        else:
            module, _, steps = path(name).partition(":")
            setattr(sys.modules[module], steps.split(".")[0], Without(owner, attribute))

    def attempt(name):
        delete(name)
        run = program if name != "DispatchKey" else bool  # Without it, a fake call can abort stock torch.
        stock, before = run(), edited()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import fakekernels
        (warning,) = caught
        assert path(name).replace(":", ".").replace("#", ".") in str(warning.message), warning.message
        assert not fakekernels.is_enabled() and edited() == before
        assert (outcome := run()) == stock, (outcome, stock)
        with fakekernels.disabled():
            fakekernels.enable()
        assert not fakekernels.is_enabled()
        return "stock"

    clear_cache = FakeTensorMode.cache_clear
    path, registry, outcomes = compat["_PATHS"].get, torch._library.simple_registry.singleton._data, dict()
    program()
    for name in [name for group in compat["GROUPS"].values() for name in group]:
        reader, writer = os.pipe()
        if not os.fork():
            try:
                outcome = attempt(name)
            except BaseException:
                outcome = traceback.format_exc()
            os.write(writer, outcome.encode())
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            outcomes[name] = pipe.read()
        os.wait()
    print(json.dumps(outcomes))
"""


@pytest.mark.slow
def test_without_any_one_private_name_the_import_warns_and_torch_stays_stock():
    outcomes = json.loads(output_of(WITHOUT_EACH_NAME.replace("{root}", str(ROOT))))
    assert len(outcomes) > 70
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "stock"} == {}


def test_a_name_that_inductor_lacks_turns_the_patch_off_when_inductor_is_imported():
    code = """
        import warnings, torch, fakekernels
        fakekernels.compat.GROUPS["torch._inductor.graph"]["gone"] = None
        fakekernels.compat._PATHS["gone"] = "torch._inductor.graph:GraphLowering.gone"
        assert fakekernels.is_enabled()
        with warnings.catch_warnings(record=True) as caught:
            import torch._inductor.graph
        print(fakekernels.is_enabled(), [str(each.message).split()[-1] for each in caught if "fakek" in str(each)])
    """
    assert output_of(code) == "False ['torch._inductor.graph.GraphLowering.gone']"
