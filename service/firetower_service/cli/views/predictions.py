"""Explanations and lists of predictions, for reading."""

from collections.abc import Sequence

from firetower.contract.results.explanations import Explanation, Flip, SimilarCase, Value
from firetower.contract.results.search import LoggedPrediction
from firetower.formatting import signed
from firetower_service.cli.output import MOST_ROWS, heading, number, say, show_table

_SIMILAR_COLUMNS = 4
_METADATA_COLUMNS = 3


def show_explanation(explanation: Explanation, trees: int) -> None:
    of = f" for class {explanation.explained_class}" if explanation.explained_class else ""
    logged = explanation.id is not None and explanation.changes is None
    subject = f"{explanation.id} got" if logged else "this row would get"
    heading(f"Why {subject} {number(explanation.output)}{of}")
    show_origin(explanation)
    for change in explanation.changes or ():
        say(f"Changed {change.feature} from {_value(change.before)} to {_value(change.after)}.")
    if explanation.output_before is not None:
        say(f"As logged, it gets {number(explanation.output_before)}.")
    for note in filter(None, (explanation.caveat, explanation.withheld)):
        say(note)
    for reason in explanation.reasons or ():
        say(reason)
    if explanation.disagreement:
        say(explanation.disagreement.summary)
    for doubt in explanation.doubts or ():
        say(f"Doubt: {doubt.summary}")
    say()
    _show_contributions(explanation)
    if explanation.margin_to_output:
        say(explanation.margin_to_output)
    if explanation.logged_nan:
        say("The deployed model logged NaN, so nobody got this prediction.")
    if explanation.logged is not None:
        say(f"The deployed model logged {number(explanation.logged)}.")
    if explanation.decision is not None:
        say(f"Decision: {explanation.decision}")
    if explanation.undecided:
        say(explanation.undecided)
    if explanation.label is not None:
        say(f"Label: {_value(explanation.label)}")
    for name, value in (explanation.metadata or {}).items():
        say(f"{name}: {_value(value)}")
    if explanation.adverse_reasons is not None and not explanation.withheld:
        _show_adverse(explanation)
    if paths := explanation.paths[:trees]:
        heading(f"The rule that it met in {len(paths)} of {len(explanation.paths)} trees")
        show_table(
            ["Tree", "Leaf", "Training rows", "Rule"],
            (
                [
                    path.tree,
                    number(path.value),
                    "-" if path.support is None else f"{path.support:,}",
                    path.rule,
                ]
                for path in paths
            ),
        )
    if explanation.similar:
        _show_similar(explanation.similar)


def show_origin(result: Explanation | Flip) -> None:
    shadow = ", as a shadow: nobody got this prediction" if result.shadow else ""
    say(f"Version {result.version}{shadow}.")


def _show_contributions(explanation: Explanation) -> None:
    shown, rest = explanation.contributions[:MOST_ROWS], explanation.contributions[MOST_ROWS:]
    rows = [["(base)", "", number(explanation.base)]]
    rows += [[part.feature, _value(part.value), signed(part.contribution)] for part in shown]
    if rest:
        rows.append([f"({len(rest):,} more)", "", signed(sum(part.contribution for part in rest))])
    if explanation.unexplained is not None:
        rows.append(["(unexplained by the surrogate)", "", signed(explanation.unexplained)])
    total = explanation.prediction + (explanation.unexplained or 0)
    rows.append([f"({explanation.scale or 'prediction'})", "", number(total)])
    show_table(["Feature", "Value", "Contribution"], rows)


def _show_adverse(explanation: Explanation) -> None:
    heading("Adverse reasons" + (", by the surrogate" if explanation.caveat else ""))
    if not explanation.adverse_reasons:
        say("Nothing counted against the favourable decision.")
        return
    show_table(
        ["Code", "Reason", "Mainly", "Contribution"],
        (
            [
                own.code or "-",
                own.text,
                f"{own.feature} = {_value(own.value)}",
                signed(own.contribution),
            ]
            for own in explanation.adverse_reasons[:MOST_ROWS]
        ),
    )


def _show_similar(cases: Sequence[SimilarCase]) -> None:
    heading("The most similar reference rows")
    names = list(cases[0].values)[:_SIMILAR_COLUMNS]
    show_table(
        ["Id", "Similarity", "Output", "Label", *names],
        (
            [case.id, f"{case.similarity:.0%}", number(case.output), _value(case.label, "-")]
            + [_value(case.values[name]) for name in names]
            for case in cases
        ),
    )


def show_predictions(predictions: Sequence[LoggedPrediction]) -> None:
    if not predictions:
        say("No logged prediction matches.")
        return
    beside = list(predictions[0].metadata or ())[:_METADATA_COLUMNS]
    largest = "Largest contribution" + (" (surrogate)" if predictions[0].method else "")
    show_table(
        ["Id", "Time (UTC)", "Output", "Decision", "Label", largest, *beside],
        (
            [
                found.id,
                f"{found.timestamp:%Y-%m-%d %H:%M:%S}",
                "-" if found.output is None else number(found.output),
                _value(found.decision, "-"),
                _value(found.label, "-"),
                _largest(found),
                *(_value((found.metadata or {}).get(name), "-") for name in beside),
            ]
            for found in predictions
        ),
    )


def _largest(found: LoggedPrediction) -> str:
    if found.top_contribution is None:
        return "-"
    return f"{found.top_feature} = {_value(found.top_value)}: {signed(found.top_contribution)}"


def _value(value: Value, missing: str = "(missing)") -> str:
    return missing if value is None else value if isinstance(value, str) else f"{value:.10g}"
