"""What the other ranks would send, where that is an object or decides a size."""

from __future__ import annotations

import functools
import inspect
import pickle
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from . import standins


def unknown(call: str, advice: str = "Run the rank that sends it") -> RuntimeError:
    return RuntimeError(f"fakekernels: {call} needs data from another rank, which a dry run cannot know. {advice}")


def _is_root(call: SimpleNamespace, name: str) -> bool:
    if (in_group := getattr(call, f"group_{name}", None)) is not None:
        return bool(in_group == dist.get_rank(call.group))
    return (getattr(call, name) or 0) == dist.get_rank()


def _copies(value: Any, group: Any) -> list[Any]:
    pickled = pickle.dumps(value)
    return [pickle.loads(pickled) for _ in range(dist.get_world_size(group))]


def all_gather_object(call: SimpleNamespace) -> None:
    for rank, copy in enumerate(_copies(call.obj, call.group)):
        call.object_list[rank] = copy


def gather_object(call: SimpleNamespace) -> None:
    for rank, copy in enumerate(_copies(call.obj, call.group) if _is_root(call, "dst") else ()):
        call.object_gather_list[rank] = copy


def broadcast_object_list(call: SimpleNamespace) -> None:
    """Where this rank has values of its own, they stand for the root's."""
    if not _is_root(call, "src") and any(each is None for each in call.object_list):
        raise unknown("broadcast_object_list")


def scatter_object_list(call: SimpleNamespace) -> None:
    own = (call.scatter_object_input_list or [None] * dist.get_world_size(call.group))[dist.get_rank(call.group)]
    if own is None and not _is_root(call, "src"):
        raise unknown("scatter_object_list")
    call.scatter_object_output_list[0] = pickle.loads(pickle.dumps(own))


def send_object_list(call: SimpleNamespace) -> None:
    pickle.dumps(call.object_list)  # It fails as sending would.


def recv_object_list(call: SimpleNamespace) -> None:
    raise unknown("recv_object_list", "If this is a pipeline, give each PipelineStage its input_args and output_args")


def monitored_barrier(call: SimpleNamespace) -> None:
    """Every peer is on time."""


def _has_no_peers(group: Any) -> bool:
    """Otherwise there may be real ones, which Gloo reaches."""
    if not dist.is_initialized() or dist.get_rank(group) < 0:
        return False
    group = group or dist.group.WORLD
    return bool(standins.machine().world_size) or all(each.type == "cuda" for each in group._device_types)


def _unless_peers(stock: Callable[..., Any], ours: Callable[[SimpleNamespace], None]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def collective(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(stock).bind(*args, **kwargs)
        call.apply_defaults()
        is_alone = _has_no_peers(call.arguments["group"])
        return ours(SimpleNamespace(**call.arguments)) if is_alone else stock(*args, **kwargs)

    return collective


def _routes_nothing(x: torch.Tensor, splits: Any) -> bool:
    """Then a kernel has counted the tokens for each expert."""
    return not torch.compiler.is_compiling() and x.is_cuda and bool(splits) and x.shape[0] > 0 and not any(splits)


def mirror_objects() -> None:
    """Torch's own would ask a kernel for the largest pickle's size."""
    ours = (all_gather_object, gather_object, broadcast_object_list, scatter_object_list, send_object_list)
    replaced = {
        each.__name__: _unless_peers(getattr(dist, each.__name__), each)
        for each in (*ours, recv_object_list, monitored_barrier)
    }
    exchange, collect = dist.all_to_all_single, dist.gather

    @functools.wraps(exchange)
    def all_to_all_single(
        output: Any,
        input: Any,
        output_split_sizes: Any = None,
        input_split_sizes: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if _routes_nothing(input, input_split_sizes):
            advice = "Its split sizes come from a kernel. The functional all_to_all_single is given even ones instead"
            raise unknown("all_to_all_single", advice)
        return exchange(output, input, output_split_sizes, input_split_sizes, *args, **kwargs)

    @functools.wraps(collect)
    def gather(tensor: Any, gather_list: Any = None, *args: Any, **kwargs: Any) -> Any:
        """NCCL's root only receives, so the stand-in cannot see what it has."""
        work = collect(tensor, gather_list, *args, **kwargs)
        for each in gather_list if gather_list and tensor.is_cuda else ():
            each.detach().copy_(tensor.detach())
        return work

    for module in (dist, dist.distributed_c10d):
        vars(module).update(replaced, all_to_all_single=all_to_all_single, gather=gather)


def _even_if_unrouted(x: torch.Tensor, received: list[int], sent: list[int]) -> torch.Tensor:
    if _routes_nothing(x, sent):
        _say_balanced()
        share, rest = divmod(x.shape[0], len(sent))
        received = sent = [share + (rank < rest) for rank in range(len(sent))]
    return torch.tensor([received, sent], device="cpu")


@functools.cache
def _say_balanced() -> None:
    print("fakekernels: no kernel computed the split sizes of all_to_all_single; taking them as even", file=sys.stderr)


def balance_experts() -> None:
    """A functional exchange makes its own result, so it can go on as if the routing were balanced."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    module = sys.modules["torch.distributed._functional_collectives"]
    # An operator, since a compiled graph learns only as it runs whether any row was routed.
    splits = torch.library.custom_op("dry_cuda::even_if_unrouted", _even_if_unrouted, mutates_args=())
    splits.register_fake(lambda x, received, sent: torch.empty(2, len(sent), dtype=torch.int64, device="cpu"))

    def balanced(exchange: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(exchange)
        def all_to_all_single(
            self: Any, output_split_sizes: Any, input_split_sizes: Any, *args: Any, **kwargs: Any
        ) -> Any:
            is_split = self.is_cuda and output_split_sizes and input_split_sizes and not torch.compiler.is_exporting()
            if is_split and not guard_or_false(sum(input_split_sizes) > 0):
                sizes = splits(self.detach(), output_split_sizes, input_split_sizes)
                output_split_sizes, input_split_sizes = sizes.tolist()
            return exchange(self, output_split_sizes, input_split_sizes, *args, **kwargs)

        return all_to_all_single

    for name in vars(module).keys() & {"all_to_all_single", "all_to_all_single_autograd"}:
        setattr(module, name, balanced(getattr(module, name)))


def save_own_shards() -> None:
    """The plans of the peers are copies of this rank's, so a checkpoint has gaps where their shards belong."""
    module: Any = sys.modules["torch.distributed.checkpoint.default_planner"]
    if standins.machine().world_size and (validate := getattr(module, "_validate_global_plan", None)):
        module._validate_global_plan = lambda plans, metadata: validate([], type(metadata)({}))


def _vote_alone(module: Any) -> None:
    """From torch 2.12 to 2.14, the stages pass along a vote on whether all were given their shapes."""

    def vote(stage: Any, has_backward: bool, received_acc: Any = None) -> torch.Tensor:
        own = torch.tensor([int(not module.InferenceMode.needs_dynamic(stage._user_meta, has_backward))])
        return own if received_acc is None else own * received_acc

    module.PipelineStage._warmup_forward_vote = vote
    module.PipelineStage._warmup_backward_result = lambda stage, received_result=None: received_result


def answer_for_next_stage() -> None:
    """A pipeline stage asks the next for the shapes of its gradients, which are those of its own outputs."""
    module: Any = sys.modules["torch.distributed.pipelining.stage"]
    if standins.machine().world_size and hasattr(module.PipelineStage, "_warmup_forward_vote"):
        _vote_alone(module)
    if not hasattr(module, "_derive_grad_metas") or not (ask := getattr(module.PipelineStage, "_recv_meta", None)):
        return

    def receive(stage: Any, src_stage: int) -> Any:
        if src_stage < stage.stage_index or not _has_no_peers(stage.group):
            return ask(stage, src_stage)
        return module._StageBackwardMeta(backward_metas=module._derive_grad_metas(stage._stage_meta.outputs))

    module.PipelineStage._recv_meta = receive
