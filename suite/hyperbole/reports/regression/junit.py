"""JUnit XML, the test report format that CI systems read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from hyperbole.reports.rendering.text import collapse_to_line


@dataclass(frozen=True)
class JUnitCase:
    class_name: str
    name: str
    status: Literal["passed", "failure", "error"] = "passed"
    message: str = ""
    failure_type: str | None = None


def render_junit_suite(suite_name: str, cases: Sequence[JUnitCase]) -> bytes:
    """Return a UTF-8 document with one test suite. Control characters, which XML forbids, become spaces."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=collapse_to_line(suite_name), tests=str(len(cases)))
    suite.set("failures", str(sum(case.status == "failure" for case in cases)))
    suite.set("errors", str(sum(case.status == "error" for case in cases)))
    for case in cases:
        class_name = collapse_to_line(case.class_name)
        element = ElementTree.SubElement(suite, "testcase", classname=class_name, name=collapse_to_line(case.name))
        if case.status != "passed":
            attributes = {} if case.failure_type is None else {"type": case.failure_type}
            ElementTree.SubElement(element, case.status, attributes, message=collapse_to_line(case.message))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
