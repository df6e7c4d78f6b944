"""Would a model that can be read do as well?"""

import numpy as np

from firetower.contract.results.xray import (
    Challenger,
    Contender,
    ContenderName,
    Rule,
    Scorecard,
    ScorecardCondition,
    ScorecardRisk,
)
from firetower.formatting import BRIEF, metric_name, number
from firetower.stats.summaries import Floats
from firetower.xray.context import XRayContext
from firetower.xray.performance import HEADLINE, LOSSES, Measure, values_of
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.scorecard import candidates, fit_scorecard
from firetower.xray.small_tree import fewest_rows, grow

_LEAVES = 8
_NAMES = {"additive": "The additive model", "tree": "The small tree", "scorecard": "The scorecard"}


def challenger(context: XRayContext) -> Challenger:
    additive, held_out = context.of_outcomes.model, context.split[1]
    evaluator, metric, rows = context.evaluator(held_out), HEADLINE[context.task], held_out.rows
    rules, of_tree = _small_tree(context)
    measured: dict[ContenderName, dict[str, Measure]] = {}
    if context.sample.outputs is not None:
        measured["deployed"] = evaluator.measures(
            context.sample.outputs[rows], context.sample.decisions[rows]
        )
    measured["additive"] = evaluator.measures(additive.predict(context.modelled[1][:, rows]))
    measured["tree"] = evaluator.measures(of_tree[rows])
    scorecard, notes = None, []
    if context.task != "binary":
        notes.append("A scorecard applies only to a model of two classes.")
    elif found := _scorecard(context):
        scorecard, risks = found
        measured["scorecard"] = evaluator.measures(risks[:, None])
    else:
        notes.append("No condition predicts enough to make a scorecard.")
    if any(metric not in measures for measures in measured.values()):
        raise MissingRequirementError("It needs more rows of the rarer class.")
    deployed = measured.get("deployed")
    contenders = [
        Contender(
            name=name,
            metrics=values_of(measures),
            difference=evaluator.difference(measures[metric], deployed[metric])
            if deployed and name != "deployed"
            else None,
        )
        for name, measures in measured.items()
    ]
    verdicts = [_verdict(each, metric) for each in contenders if each.name != "deployed"]
    return Challenger(
        rows=len(rows),
        metric=metric,
        contenders=contenders,
        verdict=" ".join(verdicts + notes),
        rules=rules,
        scorecard=scorecard,
    )


def _small_tree(context: XRayContext) -> tuple[list[Rule], Floats]:
    (axes, codes), part, targets = (
        context.binned(context.chosen),
        context.split[0],
        context.sample.targets,
    )
    rules, outputs = [], np.zeros_like(targets)
    least = fewest_rows(len(part))
    for region, is_leaf in grow(axes, codes, part, targets, leaves=_LEAVES, least=least):
        if is_leaf:
            inside = region.holds(codes)
            own = part.where(inside)
            outputs[inside] = mean = own.mean(targets[own.rows])
            rule = Rule(
                rule=region.text(axes),
                prediction=mean.max(),
                explained_class=context.class_name(int(mean.argmax())),
                rows=len(own),
            )
            rules.append(rule)
    return rules, outputs


def _scorecard(context: XRayContext) -> tuple[Scorecard, Floats] | None:
    """With the risk of each held-out row."""
    (axes, codes), (fitted, held_out) = context.binned(context.chosen), context.split
    labels, own = context.sample.labels, codes[:, fitted.rows]
    model = fit_scorecard(candidates(axes, own), own, labels[fitted.rows], fitted.weights)
    if not model.conditions:
        return None
    conditions = [
        ScorecardCondition(
            feature=axes[axis].feature, condition=axes[axis].condition(bins), points=points
        )
        for (axis, bins), points in zip(model.conditions, model.points, strict=True)
    ]
    totals, risks = model.totals(codes), []
    for total in model.possible_totals():
        same = held_out.where(totals == total)
        observed = same.mean(labels[same.rows]) if len(same) else None
        risk = float(model.risk(np.array(total)))
        risks.append(ScorecardRisk(total=total, risk=risk, rows=len(same), observed=observed))
    card = Scorecard(explained_class=context.class_name(0), conditions=conditions, risks=risks)
    return card, model.risk(totals[held_out.rows])


def _verdict(contender: Contender, metric: str) -> str:
    name, gap = _NAMES[contender.name], contender.difference
    if gap is None or gap.value is None or gap.low is None or gap.high is None:
        return f"{name} reaches {metric_name(metric)} {number(contender.metrics[metric], BRIEF)}."
    if gap.low <= 0 <= gap.high:
        return f"{name} cannot be told from the deployed model on these rows."
    better = (gap.value > 0) != (metric in LOSSES)
    way = "better" if better else "worse"
    by = f"by {number(abs(gap.value), 2)} in {metric_name(metric)}"
    return f"{name} does {way} than the deployed model, {by}."
