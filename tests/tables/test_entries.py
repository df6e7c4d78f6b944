import random
import re
import tracemalloc

from firetower.tables.locations.entries import Entry, sorted_entries


def test_numbers_in_names_are_ordered_by_their_values():
    chance = random.Random(0)
    names = {"".join(chance.choices("ab=-é00129", k=chance.randint(1, 7))) for _ in range(2000)}

    def natural(name):
        pieces = re.split("([0-9]+)", name)
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name

    with sorted_entries(Entry(name, False) for name in names) as entries:
        assert [entry.name for entry in entries] == sorted(names, key=natural)


def test_a_listing_is_not_held_in_memory():
    tracemalloc.start()
    try:
        with sorted_entries(Entry(f"part-{n}.parquet", False) for n in range(5000)) as entries:
            assert sum(1 for _ in entries) == 5000
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
