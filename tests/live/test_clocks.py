"""The journal keeps all that time is decided by."""

import json
from contextlib import closing

import numpy as np
import pytest

from kalmix import Engine
from kalmix.adapters.transport.mqtt import Delivery
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.config import parse_config
from kalmix.live.recording import replay_state
from kalmix.live.state_folder import StateFolder
from tests.core.clocks import CONFIGS, FAULTS, Run, sound


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_replay_of_faulty_clocks_equals_the_live_run_across_a_crash(tmp_path, kind):
    config, live = parse_config({"pipelines": {"main": CONFIGS[kind]}}), []
    name = np.random.default_rng(list(kind.encode())).choice([name for name in FAULTS if name.startswith("there")])
    stream = FAULTS[name](sound(kind, "alone"))
    for life in (stream[:52], stream[52:]):
        with closing(StateFolder(config, tmp_path, life[0].arrival)) as store:
            store.processor.ready.clear()
            for sent in life:
                payload = json.dumps(sent.body | {"time": sent.time}).encode()
                store.receive([Delivery("kalmix/in/main", payload, 0, False, False)], True, sent.arrival)
            live += [each.payload for each in store.processor.ready if "/out/" in each.topic]
            store.processor.ready.clear()
            store.note_progress()
            store.write()
    outcomes = replay_state(tmp_path, Engine(config), print)
    assert [line for outcome in outcomes for line in JsonWriter().lines(outcome.estimates)] == live
    assert live == Run(kind, stream, "live", tick_every=len(stream)).text.splitlines()
