"""Judging a rule once, on one estimate of its figure."""

from firetower.contract.results.base import Estimate
from firetower.contract.settings.rules import Rule, RuleVerdict


def judge(rule: Rule, estimate: Estimate) -> RuleVerdict:
    """By the figure's 95% interval; one that never has an interval, by its value."""
    if estimate.value is None or (estimate.low is None and estimate.reason):
        return RuleVerdict(rule=rule, state="too_few_rows", estimate=estimate)
    ends = (estimate.value if end is None else end for end in (estimate.low, estimate.high))
    least, most = sorted(map(rule.excess, ends))
    if least > 0 or most <= 0:
        return RuleVerdict(rule=rule, state="breached" if least > 0 else "holds", estimate=estimate)
    excess = rule.excess(estimate.value)
    margin = excess - least if excess > 0 else most - excess
    factor = (margin / excess) ** 2 if abs(excess) > 1e-9 * margin else None
    return RuleVerdict(rule=rule, state="too_few_rows", estimate=estimate, more_rows_factor=factor)
