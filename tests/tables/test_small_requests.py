import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower.contract.errors import InvalidInputError
from firetower.tables.rows import Rows
from firetower.tables.small_requests import parse_records
from tests.support.tables import NOW, assert_same_rows, parsed
from tests.tables.test_parse import SCHEMA

RECORD = st.fixed_dictionaries(
    {
        "id": st.sampled_from(["a", "b", "c", 7, 7.0, 2**70]),
        "x": st.sampled_from([1, 2.5, 1.234, None, True, "1.234", "1,5", "1,234", "no", [1]]),
    },
    optional={
        "kind": st.sampled_from(["a", "z", 1, 1e-7, 2.0, False, None]),
        "score": st.sampled_from([0, 0.5, "0.25", None, 0.75, 2]),
        "label": st.sampled_from([0, True, "1", None]),
        "timestamp": st.sampled_from([1.7e9, "2020-01-01", None, "13/01/2020", "02/01/2020"]),
    },
)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.lists(RECORD, max_size=2), max_size=12), st.data())
def test_requests_parsed_together_get_what_each_would_get_alone(requests, data):
    if requests:
        requests = requests + data.draw(st.lists(st.sampled_from(requests), max_size=4))
    together, outcomes = parse_records(requests, SCHEMA, now=NOW)
    accepted = [parsed([], SCHEMA)]
    for request, outcome in zip(requests, outcomes, strict=True):
        try:
            accepted.append(alone := parsed(request, SCHEMA))
            expected = (len(alone.rows), alone.warnings, alone.generated_ids)
        except InvalidInputError as error:
            expected, outcome = str(error), str(outcome)
        assert outcome == expected
    assert_same_rows(together.rows, Rows.concat([alone.rows for alone in accepted]))
    assert together.labels.rows() == [row for alone in accepted for row in alone.labels.rows()]
