"""What a release kept of days past retention gives the same figures in every later one."""

import json
import lzma
from contextlib import closing
from pathlib import Path

import pytest

from firetower.store import Store
from tests.store.fixtures.expired import LABELS, WRITTEN_AT, figures, send_late_labels
from tests.store.fixtures.write import load
from tests.support.installation import Registered
from tests.support.stores import DAY

FOLDERS = sorted(file.parent for file in Path(__file__).parent.glob("fixtures/*/figures.json.xz"))

# 0.1.0 overstated these for a column with many rare categories.
_OVERSTATED = ("/town/psi/value", "/town/jensen_shannon/value")


def assert_same_figures(store, recorded, now):
    found = figures(store, now)
    differing = {
        name: (found.get(name), value)
        for name, value in recorded.items()
        if name not in found
        or not (name.endswith(_OVERSTATED) or found[name] == pytest.approx(value, abs=1e-7))
    }
    assert not differing


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_figures_stay_and_late_labels_join(folder, database_url):
    record = json.loads(lzma.decompress((folder / "figures.json.xz").read_bytes()))
    load(folder, database_url)
    with closing(Store(database_url)) as store:
        store.migrate()
        assert_same_figures(store, record["before"], WRITTEN_AT)

        send_late_labels(store, record["late labels"])
        assert record["after"]["binary/coarse/labelled_rows"] == 360
        assert_same_figures(store, record["after"], WRITTEN_AT)

        # The sums of the days that expire now are added to those that the release left.
        later = WRITTEN_AT + 30 * DAY
        for model in LABELS:
            handle = Registered(store, model, "1").work(later)
            assert handle.status().error is None
            # 0.1.0 kept no sums by segment.
            assert [w for w in handle.report(later).warnings if "out of segments:" not in w] == []
        assert_same_figures(store, record["after"], later)
