"""Cutting the broker's stream into packets."""

import pytest

from kalmix.adapters.transport.framing import Delivery, Packets

PUBACK = b"\x40\x02\x00\x07"
WITH_PROPERTY = b"\x3b\x10\x00\x01t\x01\x02\x09\x26\x00\x01k\x00\x03\xef\xbb\xbf1"
LONG = b"\x30\xcc\x01\x00\x01u\x00" + b"x" * 200


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_packets_are_the_same_however_the_bytes_arrive(size):
    stream, packets = WITH_PROPERTY + PUBACK + LONG + b"\xd0\x00", Packets(has_properties=True)
    found = [packet for at in range(0, len(stream), size) for packet in packets.read(stream[at : at + size])]
    assert found == [
        Delivery("t", b"1", 258, True, True),
        PUBACK,
        Delivery("u", b"x" * 200, 0, False, False),
        b"\xd0\x00",
    ]


@pytest.mark.parametrize("stream", [b"\x30\xff\xff\xff\xff\x01", b"\x30\x02\x00\x09", b"\x32\x00"])
@pytest.mark.parametrize("has_properties", [False, True])
def test_what_is_not_mqtt_is_refused(stream, has_properties):
    with pytest.raises(ValueError, match=r"length|shorter"):
        list(Packets(has_properties).read(stream))
