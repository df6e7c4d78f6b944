from hypothesis import given
from hypothesis import strategies as st

from firetower_service.pages.actions.edits import as_text, from_text

_WORDS = st.text() | st.text("ab :#-'\n", min_size=90, max_size=250)
_SCALARS = st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | _WORDS
_VALUES = st.recursive(
    _SCALARS, lambda inner: st.lists(inner) | st.dictionaries(_WORDS, inner), max_leaves=6
)


@given(_VALUES)
def test_a_field_reads_back_as_the_value_that_it_shows(value):
    assert from_text("option", as_text(value)) == value
