"""Plugins with every fault that we could think of, and a worker's day with them installed.

tests/plugins/test_isolation.py runs this module in a process of its own.
"""

import json
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import count

import numpy as np
import polars as pl

from firetower.checks.base import MetricGroup, Priority, Sample, SampleGroup
from firetower.checks.silence.topic import TOPIC as SILENCE
from firetower.plugin import (
    Aggregator,
    Detector,
    Estimate,
    Finding,
    IncidentKind,
    SparseSums,
    Topic,
    View,
    simple_check,
)

VIEW = View(title="Rows", description="Counted.", figures={"rows": "Rows"})
WIDTHS = count(1)


def raises(*_):
    raise RuntimeError("a secret value")


def exits(*_):
    sys.exit(3)


def counted(_, rows, width=1):
    return {"n": SparseSums(np.array([0]), np.full((1, width), float(len(rows))))}


def check(name, *, summarise=counted, cache_key=lambda _: 1, assess=None, view=VIEW, **changes):
    sums = Aggregator(name, summarise, cache_key)

    def rows(_, totals):
        return {"rows": Estimate(value=totals.part(sums, "n", 1).dense(1)[0, 0])}

    return Topic(checks=(replace(simple_check(name, sums, assess or rows, view), **changes),))


def sums(keys, values):
    return lambda *_: {"n": SparseSums(np.array(keys), np.array(values))}


def series(*samples):
    return lambda _: [SampleGroup(Priority.HEADLINE, list(samples))]


def finding(**changes):
    """An `advance` that finds something at once."""

    def advance(self, state, chunk):
        at = {"position": chunk.positions[0], "time": chunk.times[0], "since": 0}
        found = Finding("key", self.kind, "it", "It is wrong.", {"rows": np.int64(1)}, **at)
        first, state["seen"][0] = not state["seen"][0], True
        return [replace(found, **changes)] * first

    return advance


def detector(name, declared=None, **members):
    sound = {"name": name, "kind": name, "default_tolerance": 0.1, "advance": lambda *_: []}
    sound["start"] = lambda *_: {"seen": np.zeros(1, bool)}
    return Topic(
        detectors=(type("Own", (Detector,), sound | members),),
        incident_kinds=(IncidentKind(name, "", "", **declared or {}),),
    )


def scribble(_, __, chunk):
    chunk.weights[:] = chunk.positions[:] = 0
    return []


REFUSED = {
    "no_topic": "a string",
    "no_checks": Topic(checks=(None,)),
    "no_tuple": Topic(checks=check("no_tuple").checks[0]),
    "no_view": replace(check("no_view"), checks=(replace(check("x").checks[0], view=None),)),
    "bad_name": check("bad name"),
    "bad_figure": check("bad_figure", view=VIEW.model_copy(update={"figures": {"a-b": "c"}})),
    "own_label": check("own_label", metrics=(MetricGroup("own", {"a": "b"}, ("model",)),)),
    "takes_check": check("drift"),
    "takes_field": check("warnings"),
    "takes_series": check("window"),
    "takes_kind": detector("data_drift"),
    "takes_plugins": check("sound_check"),
    "takes_arrivals": SILENCE,
    "opens_other_kind": detector("opens_other_kind", kind="performance"),
    "abstract": Topic(detectors=(Detector,)),
    "outlives": detector("outlives", {"outlives_version": True}),
    "negative_budget": detector("negative_budget", budget_weight=-50),
}
FAILING_CHECKS = {
    name: check(name, **faults)
    for name, faults in {
        "sum_raises": {"summarise": raises},
        "sum_exits": {"summarise": exits},
        "sum_none": {"summarise": lambda *_: None},
        "sum_array": {"summarise": lambda *_: {"n": np.ones(3)}},
        "sum_text": {"summarise": sums(["Ann"], [[1.0]])},
        "sum_ragged": {"summarise": sums([0, 1], [[1.0]])},
        "sum_nan": {"summarise": sums([0], [[np.nan]])},
        "sum_widths": {"summarise": lambda _, rows: counted(_, rows, next(WIDTHS))},
        "key_raises": {"cache_key": raises},
        "key_object": {"cache_key": lambda _: object()},
        "assess_raises": {"assess": raises, "blank": raises},
        "assess_none": {"assess": lambda *_: None},
        "assess_number": {"assess": lambda *_: {"rows": 1.0}},
    }.items()
}
FAILING_SERIES = {
    "series_raises": check("series_raises", series=raises),
    "series_twice": check(
        "series_twice", series=series(*[Sample("firetower_series_twice_rows", {}, 1)] * 2)
    ),
    "series_of_others": check(
        "series_of_others", series=series(Sample("firetower_window_rows", {}, -1))
    ),
    "series_text": check(
        "series_text", series=series(Sample("firetower_series_text_rows", {}, "a"))
    ),
}
FAILING_DETECTORS = {
    name: detector(name, **faults)
    for name, faults in {
        "init_raises": {"__init__": raises},
        "depends_raises": {"depends_on": classmethod(raises)},
        "unavailable_number": {"unavailable": lambda _: 7},
        "waiting_number": {"waiting": lambda *_: 7},
        "start_objects": {"start": lambda *_: {"seen": np.array([{}])}},
        "advance_exits": {"advance": exits},
        "advance_none": {"advance": lambda *_: None},
        "advance_spoils": {"advance": lambda _, state, __: state.update(seen=[1]) or []},
        "finds_text": {"advance": lambda *_: ["wrong"]},
        "finds_other_kind": {"advance": finding(kind="data_drift")},
        "finds_objects": {"advance": finding(evidence={"a": object()})},
        "finds_segment": {"advance": finding(evidence={"segment": 1})},
        "finds_share": {"advance": finding(evidence={"share": "most"})},
        "finds_later": {"advance": finding(position=10**9)},
        "finds_nul": {"advance": finding(subject="a\0")},
        "finds_no_harm": {"advance": finding(harm=0.5)},
        "samples_rubbish": {"samples": lambda *_: [1]},
    }.items()
}
HARMLESS = {
    "sound_check": check("sound_check"),
    "sound_detector": detector("sound_detector", advance=finding(), budget_weight=100),
    "sound_on_labels": detector("sound_on_labels", advance=finding(), needs_labels=True),
    "no_subject": detector("no_subject", {"public_subject": raises}, advance=finding()),
    "scribbles": detector("scribbles", advance=scribble),
    "not_a_number": check("not_a_number", assess=lambda *_: {"rows": Estimate(value=np.nan)}),
}
TOPICS = REFUSED | FAILING_CHECKS | FAILING_SERIES | FAILING_DETECTORS | HARMLESS
ENTRY_POINTS = {name: f"tests.support.faulty_plugins:{name}" for name in TOPICS}
ENTRY_POINTS["absent"] = "no_such_module:TOPIC"
globals().update(TOPICS)


def history(store, **options):
    """A model with an incident, and one whose first rows have passed their retention."""
    from tests.support.stores import DAY, START, Handle, traffic

    def rows(size, seed):
        times = pl.int_range(size) * (DAY // 100) + START + seed * 10 * DAY
        return traffic(size, seed, f"{seed}-").with_columns(timestamp=times.cast(pl.Datetime("us")))

    shifted = rows(900, 1).with_columns(pl.col("income") + 3)
    model = Handle(store, rows(800, 0), **options)
    for part in shifted.iter_slices(450):
        model.log(part)
        model.work()
    aged = Handle(store, rows(300, 0), name="aged", groups=["region"])
    aged.log(rows(200, 1))
    store.registry.set_retention("aged", timedelta(days=1))
    aged.work()
    return model, aged


def seen(model):
    """All that a user can see of it."""
    from tests.support.stores import flattened

    store = model.store
    (published,) = (each for each in store.queries.published() if each.model == model.name)
    return {
        "report": flattened(model.report().to_dict()),
        "status": model.status().to_dict(),
        "samples": [list(sample) for sample in published.samples],
        "incidents": [each.to_dict() for each in store.incidents.page(model.name)[0]],
    }


def main(url):
    from firetower.checks.detector import budget_share
    from firetower.checks.registry import DETECTORS
    from tests.support.stores import open_store

    with open_store(url) as store:
        model, aged = history(store, tolerances={"sound_detector": 0.2})
        shares = {each.name: budget_share(each.budget_weight) for each in DETECTORS}
        print(json.dumps({"m": seen(model), "aged": seen(aged), "shares": shares}))
