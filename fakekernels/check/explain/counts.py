"""The figures of a tally."""

from __future__ import annotations

from collections.abc import Mapping

from fakekernels.check.model.tally import CALLS, UNITS, Tally
from fakekernels.check.model.verdict import STATUSES, Exempt, Kind, Match
from fakekernels.check.verdicts.exemptions import Allows, names_allowing

_LAYOUT_FAULTS = set(Kind) - {
    Kind.TOO_LENIENT,
    Kind.TOO_STRICT,
    Kind.ERROR_TYPE,
    Kind.MISSING,
    Kind.LOST_GUARD,
    Kind.ADDED_GUARD,
    Kind.GRAPH_BREAK,
}


def counts(tally: Tally) -> dict[str, int]:
    def overloads(*kinds: Kind) -> int:
        return len({finding.op for finding in tally.findings if finding.kind in kinds})

    def exempt(*allowed: Allows) -> int:
        return sum(by_reason[name] for name in names_allowing(*allowed) & by_reason.keys())

    by_reason = verdict_counts(tally)[CALLS][Exempt.status]
    return {
        "calls checked": tally.calls.total(),
        "calls wrong": tally.wrong,
        "overloads checked": len(+tally.calls),
        "overloads wrong": overloads(*Kind),
        "  in metadata or values": overloads(*_LAYOUT_FAULTS),
        "  too lenient": overloads(Kind.TOO_LENIENT),
        "  too strict": overloads(Kind.TOO_STRICT),
        "  in exception type": overloads(Kind.ERROR_TYPE),
        "  without a fake": overloads(Kind.MISSING),
        "  in guards": overloads(Kind.LOST_GUARD, Kind.ADDED_GUARD),
        "  worse than stock": len({finding.op for finding in tally.findings if finding.regression}),
        "overloads that break the graph": len(tally.not_captured | tally.breaking),
        "rules that leave most calls to stock": sum(share > 0.5 for share in deferred_shares(tally).values()),
        "calls with the right values": tally.values["same"],
        "calls with wrong values": tally.values["misread"],
        "calls uninformative for values": tally.values["uninformative"],
        "calls random or uninitialised": tally.values["undetermined"],
        "calls that only data decides": exempt(Allows.NO_ANSWER, Allows.ANY_RESULT),
        "probes that eager runs unchecked": exempt(Allows.TOO_STRICT),
        "traces tried at other sizes": tally.reuses,
    }


def deferred_shares(tally: Tally) -> dict[str, float]:
    """Of each rule's valid calls, the share that stock has answered. Those answers are judged like any other."""
    return {op: round(count / tally.accepted[op], 3) for op, count in sorted(tally.deferred.items())}


def verdict_counts(tally: Tally) -> dict[str, dict[str, dict[str, int]]]:
    """By unit, status and reason."""
    result: dict[str, dict[str, dict[str, int]]] = {unit: {status: {} for status in STATUSES} for unit in UNITS}
    for each, count in sorted((+tally.verdicts).items()):
        by_reason = result[each.unit][each.status]
        by_reason[each.reason] = by_reason.get(each.reason, 0) + count
    return result


def verdict_line(by_status: Mapping[str, Mapping[str, int]]) -> str:
    """Such as `12 match; 0 mismatch; 1 exempt (the result is data: 1); 0 not run`."""
    parts = []
    for status, by_reason in by_status.items():
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in by_reason.items())
        is_explained = reasons and status != Match.status
        parts.append(f"{sum(by_reason.values()):,} {status}" + (f" ({reasons})" if is_explained else ""))
    return "; ".join(parts)
