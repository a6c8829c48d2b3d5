"""Checks every operator of some namespaces: on calls that a program has made, or on calls found from its schema."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import os
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import torch

from fakekernels import compat
from fakekernels.check.inputs.seeds import seed_everything
from fakekernels.check.model.calls import is_defined
from fakekernels.check.model.cases import Case, Example, with_room
from fakekernels.check.model.settings import Settings
from fakekernels.check.model.tally import Tally
from fakekernels.check.model.text import near_names
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.isolation import GivenUp, Sandbox, in_fake, in_parallel, once
from fakekernels.check.runners.pool import StepLost
from fakekernels.check.runners.quiet import quietly
from fakekernels.check.runners.real import run_real
from fakekernels.check.storage.recording import Reader
from fakekernels.check.user import valid_calls
from fakekernels.check.user.subject import Subject
from fakekernels.check.user.try_variants import explore_example
from fakekernels.check.user.watch.calls import OUR_ERROR
from fakekernels.check.user.watch.run_program import import_all
from fakekernels.check.verdicts.compare import declines
from fakekernels.compat import OpOverload, schema_of
from fakekernels.errors import UsageError
from fakekernels.schemas import (
    dotted,
    find_overload,
    glob_of,
    has_autograd_kernel,
    is_custom,
    matches_overload,
    namespace_of,
)


class Audited(NamedTuple):
    op: str
    tally: Tally
    obstacle: str  # Why no valid call was found.


def namespaces_of(names: Sequence[str]) -> list[str]:
    """Each name is a namespace, or a glob of operators such as `mine::quantize*`."""
    namespaces = list(dict.fromkeys(namespace_of(glob_of(name)) for name in names))
    for namespace in namespaces:
        if not namespace.isidentifier():
            raise UsageError(f"{namespace!r} is no namespace; that of mine::double is mine")
        if not is_custom(f"{namespace}.op.default"):
            raise UsageError(f"{namespace} is torch's own; `fakekernels check` covers aten")
    return namespaces


def is_named(op: str, name: str) -> bool:
    glob = glob_of(name)
    return namespace_of(op) == namespace_of(glob) and ("." not in glob or matches_overload(op, glob))


def _all_operators() -> list[str]:
    return sorted(map(dotted, compat.all_operator_names()))


def load_namespaces(namespaces: Sequence[str], may_import: bool = True) -> list[str]:
    """Imports the module that a namespace without operators is named after, if there is one. Gives those imported."""
    imported = []
    for namespace in namespaces:
        if may_import and namespace not in map(namespace_of, _all_operators()):
            module = compat.DEFINING_MODULES.get(namespace, namespace)
            if importlib.util.find_spec(module):
                import_all([module])
                imported.append(module)
    return imported


def operators_of(names: Sequence[str]) -> list[str]:
    known = _all_operators()
    for namespace in set(namespaces_of(names)) - set(map(namespace_of, known)):
        near = near_names(namespace, set(map(namespace_of, known)))
        raise UsageError(f"no operator is defined in the namespace {namespace}; --import loads its library.{near}")
    ops = [op for op in known if any(is_named(op, name) for name in names) and is_defined(op)]
    for name in (name for name in names if not any(is_named(op, name) for op in ops)):
        own = (op.rpartition(".")[0] for op in known if namespace_of(op) == namespace_of(glob_of(name)))
        raise UsageError(f"{name!r} matches no operator.{near_names(glob_of(name), own)}")
    return ops


def harvest_recording(reader: Reader, namespaces: Sequence[str], device: str, tally: Tally) -> None:
    """A recording has no values, so they are made up."""
    place = str(torch.empty(0, device=device).device)
    for line, call, real in reader:
        if namespace_of(call.op) in namespaces and not real.error:
            call = call.with_tensors(
                each._replace(device=place) if each.device != "cpu" else each for each in call.tensors
            )
            tally.keep(Example(valid_calls.made_up(call, f"{reader.path}:{line}"), (False,) * len(call.tensors)))


def audit(ops: Sequence[str], tally: Tally, settings: Settings, on_result: Callable[[Audited], None]) -> None:
    """`tally` holds what has been harvested, and gets the rest. Backward operators come last: others may call them."""
    work = functools.partial(_audit_operator, set(map(namespace_of, ops)), tally, settings)
    for wanted in (False, True):
        results = []
        for result in in_parallel(
            work, [op for op in ops if ("backward" in op) == wanted], settings.device_type, settings.jobs
        ):
            on_result(result)
            results.append(result)
        for result in sorted(results, key=lambda each: each.op):
            tally.merge(result.tally)


@contextlib.contextmanager
def in_scratch_folder() -> Iterator[None]:
    """An operator may take a made-up string for a path."""
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(home)


def _audit_operator(namespaces: Collection[str], harvested: Tally, settings: Settings, op: str) -> Audited:
    seed_everything(settings.seed, op)
    tally, obstacle, known = Tally(), "", list(harvested.examples.get(op, {}).values())
    try:
        with quietly(), Sandbox(_refusal, settings.device_type) as refusal:
            given = [each for each in known if not each.case.is_varied] or known[:1]
            found = list(filter(None, map(_vouched_for, given))) or _found(find_overload(op), settings, refusal)
            if losses := refusal.losses:
                if isinstance(found, str) and found.endswith("too often"):
                    tally.gaps.append(f"No call of {op} was checked: {found}")
                tally.mishaps.append(f"{losses[0].blame()} on {len(losses)} made-up calls of {op}")
            obstacle, examples = (found, []) if isinstance(found, str) else ("", found)
            for example in map(_differentiable, examples):
                tally.keep(example)
                tally.merge(explore_example(example, settings.dynamic, namespaces, settings.seed))
    except Exception as error:
        obstacle = f"fakekernels itself failed with {error!r} in {traceback.extract_tb(error.__traceback__)[-1].name}"
        tally.count(OUR_ERROR, op)
    return Audited(op, tally, obstacle)


def _vouched_for(example: Example) -> Example | None:
    """A recorded call was valid, and still is if the real kernel takes the values that were made up for it."""
    if not example.case.is_probe:
        return example
    with contextlib.suppress(StepLost):
        if once(lambda: not run_real(example.case).outcome.error, example.case.call.device):
            return example._replace(case=example.case._replace(is_probe=False))
    return None


def _found(op: OpOverload, settings: Settings, sandbox: Sandbox[Case, tuple[str | None, bool]]) -> list[Example] | str:
    schema = schema_of(op)
    if not any("Tensor" in str(each.type) for each in itertools.chain(schema.arguments, schema.returns)):
        return "it takes and returns no tensor"
    if obstacle := valid_calls.obstacle(op):
        return obstacle
    only_real: list[Case] = []

    def refusal(case: Case) -> str | None:
        try:
            text, is_accident = sandbox(case)
        except GivenUp as lost:
            raise valid_calls.Hopeless(lost.blame()) from None
        except StepLost:
            return valid_calls.LOST
        if text and f"Could not run '{op.name()}'" in text:
            raise valid_calls.Hopeless(f"it has no kernel for {settings.device_type}")
        only_real.extend([case] * is_accident)
        return text

    found = valid_calls.search(op, settings.device, settings.seed, refusal)
    if isinstance(found, str) and only_real:
        return [Example(only_real[0]._replace(is_probe=False), (False,) * len(only_real[0].values))]
    return found


def _refusal(case: Case) -> tuple[str | None, bool]:
    """The real kernel's, or the fake's, which may know of limits that a kernel leaves unchecked.

    Also whether only the fake has failed, and by accident.
    """
    real = run_real(case._replace(call=case.call.with_tensors(map(with_room, case.call.tensors)))).outcome
    if real.error:
        return f"{real.error}{real.raised_at}", False
    with in_fake():
        fake = run_fake(case.call, real)
    is_refused = fake.error is not None and not declines(fake.error)
    return (f"{fake.error}{fake.raised_at}", not fake.is_deliberate) if is_refused else (None, False)


def _differentiable(example: Example) -> Example:
    """With gradients for its floating inputs, if it has a derivative and takes such inputs."""
    call = example.case.call
    if any(example.requires_grad) or not has_autograd_kernel(call.overload) or schema_of(call.overload).is_mutable:
        return example
    wanted = example._replace(requires_grad=tuple(meta.dtype.is_floating_point for meta in call.tensors))

    def is_accepted() -> bool:
        try:
            subject = Subject.of(wanted)
            subject.backward = False
            return bool(subject.run(subject.given))
        except Exception:
            return False

    with contextlib.suppress(StepLost):
        return wanted if once(is_accepted, call.device) else example
    return example
