"""The Python page's examples, run as they are printed."""

import doctest

from tests.support import ROOT


def test_the_python_page(monkeypatch):
    monkeypatch.chdir(ROOT)
    results = doctest.testfile("docs/python.md", module_relative=False)
    assert results.attempted and not results.failed
