"""Logging from folders, buckets, Delta tables and streams."""

import json
import os
import weakref

import duckdb
import pytest
from deltalake import DeltaTable, write_deltalake

from firetower.client import uploads
from firetower.contract.errors import InvalidInputError
from firetower.tables import reader
from firetower.tables.locations import streams
from firetower.tables.locations.parts import Part
from tests.support.sagemaker import capture, lines, truth
from tests.support.shoppers import FEATURES, shoppers

WITHOUT_IDS = shoppers(30, seed=1).drop("id")


def counts(receipt):
    return receipt.accepted, receipt.duplicates


def test_a_folder_without_ids_is_stored_once_however_it_grows_or_is_named(model, tmp_path):
    folder = tmp_path / "log"
    WITHOUT_IDS.write_parquet(folder, partition_by="region")
    north = WITHOUT_IDS.filter(region="north").height
    assert counts(model.log(folder)) == (30, 0)
    assert counts(model.log(f"{folder}/*/*.parquet")) == (0, 30)
    assert counts(model.log(folder / "region=north")) == (0, north)
    assert counts(model.log(next(folder.glob("*north/*")))) == (0, north)
    # It comes first, has the same values as other rows, and writes its numbers in another way.
    again = WITHOUT_IDS.head(5).drop("region")
    again.write_csv(folder / "region=north" / "0.csv", separator=";", decimal_comma=True)
    assert counts(model.log(folder)) == (5, 30)
    model.wait()
    assert model.report(where={"region": "north"}).rows == north + 5


def test_a_delta_table_without_ids_is_refused_once_it_could_be_stored_twice(model, tmp_path):
    table = tmp_path / "delta"
    write_deltalake(table, WITHOUT_IDS.head(20))
    assert counts(model.log(table)) == (20, 0)
    write_deltalake(table, WITHOUT_IDS.tail(10), mode="append")
    assert counts(model.log(table)) == (10, 20)
    DeltaTable(table).optimize.compact()
    with pytest.raises(InvalidInputError, match="has no ids"):
        model.log(table)

    write_deltalake(table, shoppers(8, seed=2), mode="overwrite", schema_mode="overwrite")
    assert counts(model.log(table)) == (8, 0)


def test_a_rewritten_delta_table_without_ids_can_be_a_versions_first_rows(model, tmp_path):
    for _ in range(2):
        write_deltalake(tmp_path / "delta", WITHOUT_IDS, mode="overwrite")
    assert counts(model.log(tmp_path / "delta")) == (30, 0)


def test_parts_are_sent_as_they_are_read(model, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "BATCH_ROWS", 10)
    (tmp_path / "log").mkdir()
    for at, rows in enumerate(shoppers(80, seed=1).iter_slices(10)):
        rows.write_parquet(tmp_path / "log" / f"{at}.parquet")
    opened, open_part, ahead = [], Part.open, []
    monkeypatch.setattr(Part, "open", lambda *given: opened.append(0) or open_part(*given))
    model.log(tmp_path / "log", progress=lambda rows, _: ahead.append(len(opened) - rows // 10))
    # Each is read once to check it, and again at most one part before it is sent.
    assert ahead == [9] * 7 + [8]


def test_a_stream_is_not_held_in_memory(model, monkeypatch):
    frames, held, read = [], [], streams.read_stream

    def watched(*given):
        for frame in read(*given):
            frames.append(weakref.ref(frame))
            held.append(sum(own() is not None for own in frames))
            yield frame

    monkeypatch.setattr(streams, "_ROWS", 5)
    monkeypatch.setattr(reader, "read_stream", watched)
    relation = duckdb.from_arrow(shoppers(50, seed=1).to_arrow())
    assert counts(model.log(relation)) == (50, 0)
    assert len(held) > 10
    assert max(held) <= 2
    assert counts(model.log(relation)) == (0, 50)
    for ids in (relation.limit(3), shoppers(6, seed=1).lazy().tail(3)):
        assert model.erase(ids).predictions == 3


def test_a_capture_and_its_ground_truth_from_a_bucket(client, shared_service, model_name, s3):
    model = client.register(model_name, shoppers(300).lazy(), features=FEATURES)
    calls = capture("41,9.5\n7,80", "0.25\n0.75"), capture("9,9", "0.1", eventId="f")
    s3.put("capture/AllTraffic/2025/03/01/10/a.jsonl", lines(*calls))
    s3.put("truth/2025/03/02/00/a.jsonl", lines(truth("0\n0", "e"), truth("0", "f")))
    for expected in ((3, 0), (0, 3)):
        assert counts(model.log(f"{s3.url}/capture")) == expected
        assert counts(model.log_labels(f"{s3.url}/truth")) == expected
    assert shared_service.call("POST", model_name, "/predictions", table=calls[0]).json()[
        "duplicates"
    ]
    model.wait()
    assert model.report().performance.accuracy.value == pytest.approx(2 / 3)


def test_the_service_opens_no_path_or_address_that_it_is_sent(
    model, shared_service, model_name, tmp_path, s3, monkeypatch
):
    file = tmp_path / "log" / "a.csv"
    file.parent.mkdir()
    shoppers(200, seed=1).write_csv(file)
    s3.upload(file.parent)
    named, parts_of = [], reader.parts_of

    def watched(table):
        named.extend([table] * isinstance(table, str | os.PathLike))
        return parts_of(table)

    monkeypatch.setattr(reader, "parts_of", watched)
    places = [str(file), str(file.parent), f"{file.parent}/*.csv", file.as_uri(), s3.url]
    for place in places:
        for body in (place, json.dumps(place), [place], {"data": place}, {"values": place}):
            for route in ("/predictions", "/labels", "/what-if", "/flip"):
                reply = shared_service.call("POST", model_name, route, table=body)
                assert reply.status_code == 422, (route, body)
        assert "opens no path" in shared_service.try_register(model_name, place).text
    assert (named, model.report().rows) == ([], 0)
    # The caller's own process reads them all.
    assert [sum(counts(model.log(place))) for place in places] == [200] * 5
    assert named == places
