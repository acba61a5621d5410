"""paho's client, kept from the parts of a packet that it cannot parse.

It treats such a packet as a broken connection, and the broker sends the same packet on the next one.
"""

from collections.abc import Callable
from contextlib import suppress

from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

FIRST_REFUSAL = 0x80  # of MQTT 5's reason codes
TOO_LARGE = 0x95
TEMPORARY = (0x89, 0x96, 0x97)  # server busy, message rate too high, quota exceeded


def reason_in_words(code: int) -> str:
    for kind in (PacketTypes.PUBACK, PacketTypes.DISCONNECT):
        with suppress(KeyError, ValueError):
            return str(ReasonCode(kind, identifier=code))
    return f"reason code {code}"


class Client(paho.Client):
    on_puback: Callable[[int, int], object]  # with the packet id and the reason code
    on_pingresp: Callable[[], object]

    def _packet_handle(self) -> MQTTErrorCode:
        command, packet = self._in_packet["command"], self._in_packet["packet"]
        kind = command & 0xF0
        if kind == paho.PINGRESP:
            self.on_pingresp()
        elif kind == paho.PUBACK:  # Mosquitto gives a reason, "packet too large", that the standard does not list here
            if (packet_id := int.from_bytes(packet[:2])) in self._out_messages:
                self.on_puback(packet_id, packet[2] if len(packet) > 2 else 0)
            del packet[2:]
        elif self._protocol == paho.MQTTv5 and kind in (paho.SUBACK, paho.UNSUBACK):
            _drop_properties(packet, 2)
        return super()._packet_handle()


def _drop_properties(packet: bytearray, start: int) -> None:
    """Kalmix uses none of them."""
    if start < len(packet) and packet[start]:
        length, digits = VariableByteIntegers.decode(packet[start : start + 4])
        packet[start : start + digits + length] = b"\0"
