"""What the model has learned that it should not have. A new rule is a module and a line here."""

from collections.abc import Callable, Mapping

from firetower.contract.results.xray import Finding, FindingKind
from firetower.xray.audit.contradictions import contradicted_rules
from firetower.xray.audit.directions import breached_directions
from firetower.xray.audit.leakage import leaks
from firetower.xray.audit.ordered_codes import ordered_codes
from firetower.xray.audit.proxies import proxies
from firetower.xray.audit.wrong_shapes import wrong_shapes
from firetower.xray.context import XRayContext

AUDITS: Mapping[FindingKind, Callable[[XRayContext], list[Finding]]] = {
    "leakage": leaks,
    "contradicted_rule": contradicted_rules,
    "direction": breached_directions,
    "wrong_shape": wrong_shapes,
    "proxy": proxies,
    "ordered_codes": ordered_codes,
}

_MOST_OF_A_KIND = 3


def ranked(findings: list[Finding]) -> list[Finding]:
    """The strongest few of each kind, and every breach of what the user declared."""
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: -finding.strength):
        alike = sum(other.kind == finding.kind for other in kept)
        if alike < _MOST_OF_A_KIND or finding.kind == "direction":
            kept.append(finding)
    return kept
