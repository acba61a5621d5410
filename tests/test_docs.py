"""The docs' examples, run as they are printed, and the tables that follow from the source."""

import doctest

import pytest

from kalmix.config.formulas import FUNCTIONS
from tests.model_tables import PAGE, renewed
from tests.support import ROOT


@pytest.mark.parametrize("page", ["python", "models"])
def test_the_python_examples(monkeypatch, page):
    monkeypatch.chdir(ROOT)
    results = doctest.testfile(f"docs/{page}.md", module_relative=False, encoding="utf-8")
    assert results.attempted and not results.failed


def test_the_tables_of_models_follow_from_their_declarations():
    text = PAGE.read_text("utf-8")
    assert text == renewed(text), "docs/tracking.md is stale; run `uv run python -m tests.model_tables`"


def test_every_function_of_a_formula_is_listed():
    section = (ROOT / "docs/models.md").read_text("utf-8").partition("## What a formula may hold")[2]
    assert FUNCTIONS.keys() <= set(section.replace("`", " ").split())
