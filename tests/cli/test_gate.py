import json
from xml.etree import ElementTree

import polars as pl
import pytest

from benchmarks.gate_trials import versions
from firetower.contract.results.gate import Criterion
from firetower_service.cli.junit import verdict_xml

FILES = "report --reference 1.csv --features x --fail-on worse --junit out/gate.xml --current"


@pytest.fixture(autouse=True)
def files(firetower):
    a, b = versions("binary", 5000, 0)
    for name, table in enumerate([a, b, b.with_columns(pl.col("score").shuffle(0))], 1):
        table.write_csv(f"{name}.csv")


def found(tag):
    return [case.get("name") for case in ElementTree.parse("out/gate.xml").iterfind(f".//{tag}/..")]


def test_two_files_are_judged_and_an_error_replaces_the_junit_file(firetower):
    assert "Failed: performance" in firetower(FILES, "3.csv", code=3).out
    assert "performance" in found("failure")
    assert firetower(FILES, "2.csv", "--json").json()["verdict"]["passed"]
    assert not found("failure")
    firetower(FILES, "absent.csv", code=1)
    assert found("error") == ["gate"]


def test_compare_and_promote_exit_with_the_verdict(firetower, model_name):
    for version in (1, 2, 3):
        firetower(f"register {model_name} 1.csv --version {version}", *["--shadow"] * (version > 1))
        firetower(f"log {model_name} {version}.csv --version {version} --wait")
    firetower(f"compare {model_name} 1 3")
    refused = firetower(f"compare {model_name} 1 3 --fail-on worse --json", code=3)
    assert not json.loads(refused.out)["verdict"]["passed"]
    assert "Passed." in firetower(f"compare {model_name} 1 2 --fail-on worse").out
    assert (
        "1 is still the default" in firetower(f"promote {model_name} 3 --fail-on worse", code=3).out
    )
    assert "need fail_on" in firetower(f"promote {model_name} 3 --margin 0.01", code=1).err
    assert "Promoted" in firetower(f"promote {model_name} 2 --fail-on worse").out


def test_junit_is_xml_whatever_the_text():
    hostile = "<a b='\"'>&amp;]]>北\x00\x0b\x1b\ufffe\uffff"
    criterion = Criterion(name=hostile, outcome="failed", summary=hostile)
    root = ElementTree.fromstring(verdict_xml(hostile + "\ud800", [criterion]))
    assert root.get("failures") == "1"
    assert root.findtext(".//failure").startswith("<a b='\"'>&amp;]]>北")
