"""Every public function is documented, and its example runs."""

import doctest
import inspect
import re

import pytest

import hyperbole

FUNCTION_NAMES = [name for name in hyperbole.__all__ if inspect.isfunction(getattr(hyperbole, name))]


def parse_sections(function):
    """Return the body of each section of a docstring, by its heading."""
    _, *headings_and_bodies = re.split(r"(?m)^(\w+):$", inspect.getdoc(function))
    return dict(zip(headings_and_bodies[::2], headings_and_bodies[1::2], strict=True))


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_the_docstring_covers_each_parameter_the_result_and_the_errors(name):
    function = getattr(hyperbole, name)
    signature = inspect.signature(function)
    sections = parse_sections(function)
    documented_parameters = re.findall(r"(?m)^ {4}\*{0,2}(\w+): \S", sections.get("Args", ""))
    assert documented_parameters == list(signature.parameters)
    assert ("Returns" in sections) == (signature.return_annotation is not None)
    assert ("Raises" in sections) == bool(signature.parameters)
    assert f"hyperbole.{name}(" in sections["Example"]


# `repair_recbole` would patch RecBole for every later test in this process.
@pytest.mark.parametrize("name", [name for name in FUNCTION_NAMES if name != "repair_recbole"])
def test_the_example_prints_its_documented_output(name, log_file):
    (example,) = doctest.DocTestFinder().find(getattr(hyperbole, name), globs={"hyperbole": hyperbole})
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0
