import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower.tables.formats import json_rows
from firetower.tables.formats.frames import stacked
from firetower.tables.formats.nesting import ANY
from firetower.tables.formats.records import from_records
from firetower.tables.formats.skipped_lines import Skipped
from firetower.tables.values.categories import exact_text

LAYOUTS = {
    "array": json.dumps,
    "indented": lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    "lines": lambda rows: "\n".join(map(json.dumps, rows)),
}
USUAL = {"id": "a", "x": 0.5, "n": 1, "flag": True}
ODD = st.sampled_from(
    [
        *(None, 0, 3, 2**53 + 1, 2**63, -(2**70), 0.1, 1e-320, 1e300, False, "", "1", "é\0"),
        *("2024-01-01", "},{", "}\n{", '"}', [1], [{"a": 1}, {"a": 2}], {"a": 1}),
    ]
)


def as_text(frame):
    return {values.name: exact_text(values).to_list() for values in frame}


@pytest.mark.slow
@settings(max_examples=150)
@given(
    changes=st.dictionaries(
        st.integers(0, 39), st.tuples(st.sampled_from([*USUAL, "late"]), ODD), max_size=3
    ),
    layout=st.sampled_from(sorted(LAYOUTS)),
    block=st.integers(50, 900),
)
def test_blocks_hold_what_the_rows_do(changes, layout, block):
    rows = [USUAL | dict([changes[at]] if at in changes else []) for at in range(40)]
    with patch.multiple(json_rows, BLOCK=block, FIRST_VALUES=1, _BLOCK_PER_COLUMN=1):
        found = stacked(json_rows.read_json(io.StringIO(LAYOUTS[layout](rows)), ANY, Skipped()))
    assert as_text(found) == as_text(from_records(rows))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_first_rows_of_a_regular_file_are_read_one_by_one(layout):
    text = io.StringIO(LAYOUTS[layout]([USUAL] * 40_000))
    with patch.object(json_rows, "from_records", wraps=from_records) as one_by_one:
        assert (
            stacked(json_rows.read_json(text, ANY, Skipped())).rows()
            == [tuple(USUAL.values())] * 40_000
        )
    assert one_by_one.call_count == 1
