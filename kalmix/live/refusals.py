"""What a broker will not take, found by trial, because all that it may do is hang up.

A cut or a restart looks the same, so a hang-up is held against a packet only if it was alone on a connection that had
just proved sound, and only when that has happened several times running with the broker there in between. The packet is
then tried in a lesser form: smaller, not retained, at QoS 0. It is set aside when no form is left.
"""

import math
import time
from collections.abc import Sequence

from kalmix.adapters.transport.mqtt import FORMS, Form
from kalmix.live.outbox import payload_of
from kalmix.live.publications import Publication

_LARGEST_BATCH = 120_000  # bytes; some hosted brokers allow 128 kB, and MQTT 3.1.1 has no way to say so
_STRIKES = 3
_PROBATION = 0.05  # seconds, longer after each strike so that cuts at a steady rate cannot keep step
_BAN = 60.0  # seconds, after which the broker's settings may have changed


class Refusals:
    """Good for as long as the broker is there. One that has been away may have other settings."""

    def __init__(self) -> None:
        self.largest_batch, self.form = _LARGEST_BATCH, FORMS[0]
        self.is_measured = False  # whether `largest_batch` has been checked by an echo
        self._proven = Form(0, retain=False)  # the most that the broker has been seen to take
        self._on_trial: Form | None = None
        self._strikes = 0
        self._bans: dict[str, tuple[int, float]] = {}  # by topic: from what size, and until when

    @property
    def probation(self) -> float:
        """How long a connection must stand idle before its end can be blamed on a packet."""
        return _PROBATION * (1 + self._strikes)

    def form_of(self, publication: Publication, granted: Form) -> Form:
        return (self._on_trial or self.form).within(granted).within(Form(1, publication.retain))

    def is_banned(self, group: Sequence[Publication]) -> bool:
        """Spares each later estimate of a key the trials that one has failed."""
        size, until = self._bans.get(group[0].topic, (math.inf, 0.0))
        return len(group) == 1 and len(group[0].payload) >= size and time.monotonic() < until

    def note_answer(self) -> None:
        """The packet on trial got an answer."""
        self.form, self._on_trial, self._strikes = self._on_trial or self.form, None, 0

    def note_taken(self, publication: Publication, granted: Form) -> None:
        if self._proven != FORMS[0] and (publication.retain or not self._proven.qos):
            form = self.form_of(publication, granted)
            self._proven = Form(max(form.qos, self._proven.qos), form.retain or self._proven.retain)

    def split(self, group: Sequence[Publication]) -> bool:
        """Whether it will be sent in smaller packets from now on."""
        if len(group) > 1:
            self.largest_batch = min(self.largest_batch, len(payload_of(group)) * 2 // 3)
        return len(group) > 1

    def acquit(self) -> None:
        """A connection ended with no packet to blame."""
        self._strikes = 0

    def blame(self, group: Sequence[Publication], sent_as: Form, granted: Form) -> bool:
        """After a hang-up on this packet alone. Returns whether it is to be set aside."""
        self._strikes += 1
        if self._strikes < _STRIKES:
            return False
        self._strikes, culprit, now = 0, group[0], time.monotonic()
        if self.split(group):
            return False
        for form in FORMS[FORMS.index(self._on_trial or self.form) + 1 :]:
            lesser = form.within(granted).within(Form(1, culprit.retain))
            if form.within(self.form) == form and form.within(self._proven) == self._proven and lesser != sent_as:
                self._on_trial = form
                return False
        self._on_trial = None
        self._bans = {topic: ban for topic, ban in self._bans.items() if now < ban[1]}
        self._bans[culprit.topic] = len(culprit.payload), now + _BAN
        return True
