"""Torch's source is edited as it is imported, as a later release might. The patch works, or is off with one warning."""

import contextlib
import json
import re

import pytest

from fakekernels.hooks.edits import Edits
from tests.support import output_of

pytestmark = pytest.mark.by_release

PROGRAM = """
    import importlib.machinery, json, os, re, sys, warnings

    file, *edits = json.loads(os.environ["EDITS"])
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def edited(self, name):
        if not self.path.endswith(file):
            return get_code(self, name)
        source = self.get_data(self.path).decode()
        for old, new in edits:
            source, count = re.subn(old, new, source)
            assert count, old
        return compile(source, self.path, "exec")

    loader.get_code = edited
    import torch
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import fakekernels
        import torch._inductor.graph
        from torch.fx.experimental.proxy_tensor import make_fx
        graph = make_fx(lambda x: x + 1, tracing_mode="symbolic")(torch.ones(3))
    assert graph(torch.ones(4)).tolist() == [2] * 4
    print(json.dumps([fakekernels.is_enabled(), [str(x.message) for x in caught if "fakekernels:" in str(x.message)]]))
"""
PROXIES = "fx/experimental/proxy_tensor.py"
# What the warning says, whether the rules stay on, the file, and its edits.
LATER = {
    "an attribute is renamed": ("decomp_layers", False, PROXIES, (r"\bdecomp_layers\b", "decomposition_depth")),
    "a wrapped function has a new parameter": (
        "maybe_handle_decomp now takes",
        False,
        PROXIES,
        (r"def maybe_handle_decomp\(", "def maybe_handle_decomp(reason, "),
        (r"= maybe_handle_decomp\(", "= maybe_handle_decomp('traced', "),
    ),
    "a called function has a new parameter": (
        "other parameters in .*get_proxy_slot",
        False,
        PROXIES,
        (r"(?<![\w.])get_proxy_slot\(", "get_proxy_slot(strict, "),
        (r"\nlog = ", "\nstrict = True\nlog = "),
    ),
    "under a workaround": (
        "workaround rnn_export_length is off",
        True,
        "_decomp/decompositions.py",
        (r"def one_layer_rnn\(", "def one_layer_rnn(layer, "),
    ),
    "under a fast path": (
        "the fast paths are off.*uninteresting_files",
        True,
        "fx/experimental/symbolic_shapes.py",
        (r"def uninteresting_files\(", "def uninteresting_files(strict=False"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LATER)
def test_it_traces_with_one_warning(name):
    words, stays_on, *edits = LATER[name]
    is_on, (warning,) = json.loads(output_of(PROGRAM, EDITS=json.dumps(edits)))
    assert is_on == stays_on
    assert re.search(words, warning), warning


@pytest.mark.parametrize(
    ("stock", "fits"),
    [
        (lambda self, op, args=(): 0, True),
        (lambda self, op, args, strict=False: 0, False),
        (lambda self, op, args, *, strict=False: 0, False),
        (lambda self, args, op: 0, False),
        (lambda self, op: 0, False),
        (lambda self, op=None, args=(): 0, False),
    ],
)
def test_a_wrapper_must_take_what_stock_takes(stock, fits):
    stock.__module__ = "torch.later"
    table, edits = {"f": stock}, Edits()
    with contextlib.nullcontext() if fits else pytest.raises(TypeError, match="now takes"):
        edits.set_item(table, "f", lambda mode, op, args=(): 1)
    assert (table["f"] is not stock) == fits
    edits.set_item(table, "f", lambda *args, **kwargs: 2)
    edits.undo()
    assert table == {"f": stock}
