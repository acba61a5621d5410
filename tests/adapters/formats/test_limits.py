"""One oversized message in a log is refused in little memory, and its neighbours are kept."""

import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kalmix.adapters.formats.json_items import Splitter
from kalmix.engine.stream.reasons import Reason
from tests.adapters.formats.logs import records

POINT = '<trkpt lat="1" lon="2"'
OVERSIZED = {  # what comes before, what is repeated, what comes after, and how many messages are kept
    "numbers.json": ('[{"value":1},{"p":[', "1.234567890123,", '1]},{"value":3}]', 2),
    "text.json": ('[{"value":1},"', 'some words, \\"]}', '",{"value":3}]', 2),
    "pretty.json": ('{\n"value":1}\n{"p":"', "x", '"}\n{"value":3}', 2),
    "unclosed.json": ('[{"value":1},"', "x", "", 1),
    "cell.csv": ("time,value\n1,1\n2,", "x", "\n3,3\n", 2),
    "quote.csv": ('time,value\n1,1\n2,"', "x", "\n3,3\n", 2),
    "text.gpx": (f"<gpx>{POINT}/>{POINT}><time>", "x", f"</time></trkpt>{POINT}/></gpx>", 2),
    "attribute.gpx": (f'<gpx>{POINT}/><a b="', "x", '"/></gpx>', 1),
    "deep.gpx": (f"<gpx>{POINT}/>", "<a>", "", 1),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_message(name):
    before, filling, after, kept = OVERSIZED[name]
    content = gzip.compress((before + filling * ((24 << 20) // len(filling)) + after).encode(), 1)
    records(name, "")
    tracemalloc.start()
    try:
        found, refused = records(name + ".gz", content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(found), [each.reason for each in refused]) == (kept, [Reason.TOO_LARGE])
    assert peak < 16 << 20


@pytest.mark.parametrize("item", ["[" * 40 + "]" * 40, "[" * 100_000 + "]" * 100_000, '{"value": NaN}'], ids=len)
def test_a_bad_item_costs_only_itself(item):
    found, refused = records("a.json", f'[1, {item}, {{"value": 3}}]')
    assert (found, len(refused)) == ([{"value": 1}, {"value": 3}], 1)


def test_a_stray_quote_is_reported():
    found, (refused,) = records("a.json", '[1, {"value: 2}, {"value": 3}]')
    assert found == [{"value": 1}] and "nothing after it" in refused.detail


TEXT = st.text('\\"[]{},a', max_size=6)


@given(
    st.lists(st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)),
    st.integers(1, 9),
)
def test_items_are_found_wherever_a_chunk_ends(items, size):
    class Trickle(io.BytesIO):
        def read1(self, _):
            return self.read(size)

    chunks = Splitter().items(Trickle(json.dumps(items).encode()))
    assert [json.loads(text) for chunk in chunks for text in chunk] == items
