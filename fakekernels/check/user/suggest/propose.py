"""Observes the real kernel, drafts a fake, and tries it on calls that it was not fitted to."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from fakekernels import compat
from fakekernels.check.explain.shrink import affordable
from fakekernels.check.model.calls import Raised
from fakekernels.check.model.cases import Case, Example, with_room
from fakekernels.check.model.findings import Finding
from fakekernels.check.model.verdict import Kind
from fakekernels.check.runners.fake import run_fake
from fakekernels.check.runners.isolation import Sandbox, can_fork, can_vary, in_fake, once
from fakekernels.check.runners.pool import StepLost
from fakekernels.check.runners.real import run_real
from fakekernels.check.user.subject import Subject
from fakekernels.check.user.suggest.source import Draft, Observation
from fakekernels.check.user.suggest.table import name_of, signature_of
from fakekernels.check.user.variants import Variant, tensors_among
from fakekernels.check.verdicts import custom
from fakekernels.check.verdicts.compare import declines, differences, output_kinds
from fakekernels.check.verdicts.conditions import Trial
from fakekernels.compat import OpOverload, schema_of
from fakekernels.dispatch.deferral import stock_answers

_ROUNDS, _CENTRES, _AROUND_EACH, _SYMBOLIC = 4, 6, 16, 4
# No fake cures these.
_ADVICE = {
    Kind.UNDECLARED_MUTATION: "declare the argument in `mutates_args`, or as `Tensor(a!)` in the schema",
    Kind.UNDECLARED_ALIAS: "return a copy, as a custom operator's outputs may share no memory",
    Kind.AUTOGRAD: "give it a derivative with `torch.library.register_autograd`",
    Kind.COMPILE_ERROR: "its backward may call only operators, and read no data; a mutated argument is not returned",
    Kind.KERNEL_CRASH: "make the inputs contiguous in the kernel, or refuse other layouts",
}
_EXISTING_COMMENT = "# The fake that is registered now. Beside its source, call it by its name."
_FIND_REGISTERED = "torch._library.simple_registry.singleton.find({!r}).fake_impl.kernel"
_FIND_DEFINED = "torch._library.custom_ops._maybe_get_opdef({!r})._abstract_fn"
_FIND_KERNEL = (
    "functools.partial(\n    torch.library.get_kernel({!r}, {key!r}).call_boxed,\n"
    "    torch.DispatchKeySet(torch.DispatchKey.{key}),\n)"
)
_KERNEL_COMMENT = (
    "# The real kernel only calls operators, so it is its own fake. Beside its source, call it by its name."
)
_DECORATOR = "@torch.library.register_fake({!r}, allow_override=True)\n"
_SECONDS_TO_TRY = 60


class Suggestion(NamedTuple):
    layout: str
    code: str | None = None


def suggest(findings: Sequence[Finding], examples: Sequence[Example]) -> Suggestion:
    """`findings` are those of one operator, and `examples` are calls of it."""
    curable = [each for each in findings if each.kind not in _ADVICE]
    if not curable:
        return Suggestion(f"no fake cures this: {_ADVICE[findings[0].kind]}")
    cases = [each.case for each in curable]
    seeds = list(examples[:2]) or [Example(cases[0], ())]
    with Sandbox(_observe, cases[0].call.device) as sandbox:
        observer = _Observer(sandbox, can_vary(cases[0].call.device))
        fitted = list(filter(None, sandbox.surviving([*(each.case for each in seeds), *cases])))
        for seed in (*seeds, Example(cases[-1], ())) if examples else seeds:
            subject = Subject.of(affordable(seed)._replace(requires_grad=(False,) * len(seed.case.values)))
            fitted += observer.around(subject, subject.given._replace(is_probe=seed.case.is_probe))
        if not fitted:
            return Suggestion(
                f"unknown: {sandbox.losses[0].blame() if sandbox.losses else 'the call cannot be repeated'}"
            )
        may_keep = not any(each.kind in (Kind.CRASH, Kind.SPECIALISED, Kind.BOUND) for each in curable)
        keeps = may_keep and _has_right_sizes(fitted)
        result = _search(cases, fitted, observer.further, keeps)
        if result.code is None and keeps:
            anew = _search(cases, fitted, observer.further, False)
            result = anew if anew.code else result
        return result._replace(code=result.code or _kernel_as_fake(cases, [*fitted, *observer.further()]))


def _kernel_as_fake(cases: Sequence[Case], observations: Sequence[Observation]) -> str | None:
    """A kernel in Python that only calls operators can run on fake tensors, whatever its formulas are."""
    call = observations[0].call
    op, key = call.overload, compat.dispatch_key_for_device(call.device)
    origin = re.search(
        rf"^({key}|CompositeExplicitAutograd\S*): registered at (\S*)", compat.dump_kernels(op.name()), re.M
    )
    if origin is None or ".c" in origin[2].rpartition("/")[2] or not can_fork(call.device):
        return None
    name = _name_for("kernel", op)
    head = (
        f"import functools\nimport torch\n\n{_KERNEL_COMMENT}\n{name} = {_FIND_KERNEL.format(op.name(), key=key)}\n\n"
    )
    body = f"def _({signature_of(call)}):\n    return {name}({_passed_on(op)})\n"
    with contextlib.suppress(StepLost):
        if once(lambda: _failure(head + body, cases, observations), call.device, _SECONDS_TO_TRY) is None:
            return head + _DECORATOR.format(op.name()) + body
    return None


def _name_for(what: str, op: OpOverload) -> str:
    """Other suggestions may be pasted into the same module."""
    return f"{what}_{str(op).removesuffix('.default').replace('.', '_')}"


def _passed_on(op: OpOverload) -> str:
    return ", ".join(
        f"{each.name}={name_of(each)}" if each.kwarg_only else name_of(each) for each in schema_of(op).arguments
    )


def _search(
    cases: Sequence[Case], fitted: list[Any], further: Callable[[], list[Observation]], keeps: bool
) -> Suggestion:
    """A draft that fails on new calls is made again with them, and then meets newer ones.

    One that keeps the existing fake's sizes answers for those calls alone where they are right.
    """
    fitted = list(filter(_is_sized_rightly, fitted)) if keeps else fitted
    for _ in range(_ROUNDS):
        draft = Draft(fitted, keeps)
        if not draft.is_whole:
            return Suggestion(draft.layout)
        head, body = _source(fitted, draft)
        new = [each for each in further() if not keeps or _is_sized_rightly(each)]
        tried = [*new, *fitted]
        if (failure := _failure(head + body, cases, tried)) is None:
            decorator = _DECORATOR.format(cases[0].call.overload.name())
            if (failure := _failure_when_pasted(head + decorator + body, tried[-1])) is None:
                return Suggestion(draft.layout, head + decorator + body)
            break
        fitted = [*fitted, *new]
    return Suggestion(f"{draft.layout} (but a fake written that way {failure})")


class _Observer:
    def __init__(self, sandbox: Sandbox[Case, Observation | None], beyond_layouts: bool) -> None:
        self._sandbox, self._beyond_layouts, self._rng = sandbox, beyond_layouts, Random(0)
        self._accepted: list[tuple[Subject, Variant]] = []

    def around(self, subject: Subject, centre: Variant, count: int | None = None) -> list[Observation]:
        variants, seen = subject.variants(self._rng, self._beyond_layouts, centre), []
        for variant in [centre, *(self._rng.sample(variants, min(count, len(variants))) if count else variants)]:
            case = subject.case(variant._replace(is_probe=variant.is_probe or centre.is_probe))
            for observation in filter(None, self._sandbox.surviving([case])):
                seen.append(observation)
                self._accepted += [(subject, variant)] * (variant.data is None)
        return seen

    def further(self) -> list[Observation]:
        """Variants of variants."""
        changed = [each for each in self._accepted if each[1].is_probe] or self._accepted
        # Several tensors can be changed in many more pairs of ways.
        count = _CENTRES * max((len(tensors_among(variant.leaves)) for _, variant in changed), default=1)
        centres = self._rng.sample(changed, min(count, 4 * _CENTRES, len(changed)))
        return [each for subject, centre in centres for each in self.around(subject, centre, _AROUND_EACH)]


def _observe(case: Case) -> Observation | None:
    """None if the real kernel refuses the call, or the existing fake does by a check of its own."""
    real = run_real(case._replace(call=case.call.with_tensors(map(with_room, case.call.tensors)))).outcome
    if real.error or custom.breaches(case.call, real):
        return None
    with in_fake():
        fake = run_fake(case.call, real)
    is_declined = fake.error is not None and declines(fake.error)
    return None if case.is_probe and fake.is_deliberate and not is_declined else Observation(case.call, real, fake)


def _has_right_sizes(observations: Sequence[Observation]) -> bool:
    """Whether the existing fake can be built on. It may have been written for more dims than some calls have."""
    most = max(len(each.call.tensors[0].sizes) if each.call.tensors else 0 for each in observations[:1])
    answered = [each for each in observations if not each.fake.error or not _has_fewer_dims(each, most)]
    return bool(answered) and all(map(_is_sized_rightly, answered))


def _is_sized_rightly(observation: Observation) -> bool:
    _, real, fake = observation
    if fake.error or len(real.outputs) != len(fake.outputs):
        return False
    return not any(Kind.SIZE in output_kinds(*pair) for pair in zip(real.outputs, fake.outputs, strict=True))


def _has_fewer_dims(observation: Observation, most: int) -> bool:
    return any(len(meta.sizes) < most for meta in observation.call.tensors)


def _source(observations: Sequence[Observation], draft: Draft) -> tuple[str, str]:
    """What comes before the decorator, and the function."""
    op = observations[0].call.overload
    name = _name_for("existing", op)
    call, existing = f"{name}({_passed_on(op)})", ""
    has_fake = any(not each.fake.error for each in observations)
    lines = [f"old = {call}"] if draft.uses_existing else _for_other_strings(observations, call if has_fake else None)
    body = "".join(f"    {line}".rstrip() + "\n" for line in (*lines, *draft.lines))
    if call in body:
        finder = _FIND_REGISTERED if compat.find_registered(op.name()).fake_impl.kernel else _FIND_KERNEL
        finder = _FIND_DEFINED if compat.custom_op_definition(op) else finder
        existing = f"{_EXISTING_COMMENT}\n{name} = {finder.format(op.name(), key='Meta')}\n\n"
    modules = [each for each in ("functools", "math") if f"{each}." in existing + body]
    head = "".join(f"import {each}\n" for each in (*modules, "torch")) + f"\n{existing}"
    return head, f"def _({signature_of(observations[0].call)}):\n{body}"


def _for_other_strings(observations: Sequence[Observation], existing_call: str | None) -> list[str]:
    """No variant changes a string, so what was inferred holds only for those seen."""
    seen = defaultdict(set)
    for parameter, value in (pair for each in observations for pair in each.call.named()):
        seen[name_of(parameter)].add(value if isinstance(value, str) or value is None else 0)
    otherwise = f"return {existing_call}" if existing_call else "raise NotImplementedError('not yet written for this')"
    strings = {name: sorted(values, key=repr) for name, values in seen.items() if any(values)}
    return [line for name, values in strings.items() for line in (f"if {name} not in {values}:", f"    {otherwise}")]


def _failure(text: str, cases: Sequence[Case], observations: Sequence[Observation]) -> str | None:
    """Runs the very text that will be printed, in place of the registered fake, and with stock's fakes beneath it."""
    namespace: dict[str, Any] = {}
    exec(text, namespace)
    kernel = functools.partial(_as_registered, cases[0].call.overload, namespace["_"])
    exact = {repr(case.call) for case in cases if not case.is_varied}
    for is_dynamic, (call, real, _) in _trials(observations):
        fake = run_fake(call, real, dynamic=is_dynamic, kernel=kernel)
        found = differences(call, real, fake)
        found += [] if fake.error else custom.differences(call, real, fake._replace(pinned=frozenset()))
        if found := custom.consequential(Trial(Case(call, (), is_varied=repr(call) not in exact), real), found):
            return f"gives {found[0].fake} for {found[0].real}, in {call}"
    return None


def _failure_when_pasted(text: str, observation: Observation) -> str | None:
    """Registering it may change what the existing fake does. That cannot be undone, so it needs a process to spare."""
    call, real, _ = observation

    def paste() -> Raised | None:
        exec(text, {})
        return run_fake(call, real).error

    error = once(paste, call.device) if can_fork(call.device) else None
    return error and f"raises {error} once it is registered"


def _trials(observations: Sequence[Observation]) -> Iterator[tuple[bool, Observation]]:
    yield from ((False, each) for each in observations)
    yield from ((True, each) for each in Random(0).sample(observations, min(_SYMBOLIC, len(observations))))


def _as_registered(op: OpOverload, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    mode = compat.get_dispatch_mode(compat.FAKE_MODE_KEY)
    context = compat.FakeImplCtx(mode, op)
    with compat.current("set_ctx_getter")(lambda: context), stock_answers(mode):
        return function(*args, **kwargs)
