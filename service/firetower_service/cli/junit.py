"""A verdict as JUnit XML, which CI systems show as a test case for each criterion."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from firetower.contract.results.gate import Criterion
from firetower_service.cli.output import printable


def verdict_xml(suite: str, criteria: list[Criterion]) -> bytes:
    root, cases = _suite(
        suite,
        tests=len(criteria),
        failures=sum(one.blocks for one in criteria),
        skipped=sum(one.outcome == "skipped" for one in criteria),
    )
    for criterion in criteria:
        case, summary = _case(cases, suite, criterion.name), printable(criterion.summary)
        if criterion.blocks:
            SubElement(case, "failure", message=summary, type=criterion.outcome).text = summary
        elif criterion.outcome == "skipped":
            SubElement(case, "skipped", message=summary)
        else:
            SubElement(case, "system-out").text = summary
    return _document(root)


def error_xml(suite: str, error: Exception) -> bytes:
    """For a gate that could not run."""
    root, cases = _suite(suite, tests=1, errors=1)
    message = printable(error)
    SubElement(_case(cases, suite, "gate"), "error", message=message).text = message
    return _document(root)


def _suite(name: str, **counts: int) -> tuple[Element, Element]:
    counts = dict.fromkeys(("tests", "failures", "errors", "skipped"), 0) | counts
    totals = {kind: str(count) for kind, count in counts.items()}
    root = Element("testsuites", totals)
    return root, SubElement(root, "testsuite", totals, name=printable(name))


def _case(cases: Element, suite: str, name: str) -> Element:
    # XML has no way to write most control characters, not even escaped.
    return SubElement(cases, "testcase", classname=printable(suite), name=printable(name))


def _document(root: Element) -> bytes:
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
