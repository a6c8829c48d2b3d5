"""The sweep of contexts passes as the patch stands, and exits with 1 once a kind of harm is put back."""

import json

import pytest

from fakekernels.check.sweep.contexts.programs import CONTEXTS
from fakekernels.dispatch import resolve
from fakekernels.dispatch.standing import Standing
from fakekernels.hooks.conform import copies, dtensors, explicit_layouts, results, tangents, traces

pytestmark = pytest.mark.slow

LOGSIGMOID, SHUFFLE, PAD = (f"nn.functional.{name}" for name in ("logsigmoid", "channel_shuffle", "pad.reflect"))
# The sample, the context, and the names that are replaced.
PLANTED = {
    "a refusal binds a branch": (LOGSIGMOID, "untaken-branch", [(resolve, "standing", lambda: Standing.DIRECT)]),
    "an export rests on a rule": (
        LOGSIGMOID,
        "exported",
        [(explicit_layouts, "make_layouts_explicit", lambda *_: None)],
    ),
    "conforming makes a view": (
        PAD,
        "no-grad",
        [(results, "fresh_in_order", copies.copied_in_order), (traces, "unview_results", lambda module: None)],
    ),
    "a tangent cannot be laid out": (LOGSIGMOID, "jvp", [(tangents, "_has_its_room", lambda primal: False)]),
    "a DTensor ignores its shard": (
        SHUFFLE,
        "dtensor-rows",
        [(dtensors, "_propagated", lambda propagate, schema, is_ruled: propagate(schema))],
    ),
}


def swept(cli, sample, *options):
    status, output, _ = cli("check", sample, "--contexts", *options, "--rounds", 2, "--jobs", 1, "--json", "-")
    return status, json.loads(output)


def test_an_overload_is_tried_in_every_context(cli):
    status, report = swept(cli, LOGSIGMOID)
    assert (status, report["regressions"]) == (0, [])
    assert {name for name, counts in report["contexts"].items() if counts["tried"]} == set(CONTEXTS)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_fails_the_sweep(name, cli, monkeypatch):
    sample, context, replacements = PLANTED[name]
    assert sample == LOGSIGMOID or swept(cli, sample, "--only", context)[0] == 0
    for replacement in replacements:
        monkeypatch.setattr(*replacement)
    status, report = swept(cli, sample, "--only", context)
    assert (status, {each["context"] for each in report["regressions"]}) == (1, {context})


def test_a_sweep_that_tries_nothing_is_no_pass(cli):
    status, _, errors = cli("check", "transpose", "--contexts", "--only", "jagged", "--rounds", 1, "--dtype", "bool")
    assert (status, "No call was tried in the context jagged" in errors) == (2, True)
