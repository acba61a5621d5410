"""Drift, events and Home Assistant's discovery, through a broker."""

import json
import re

import jinja2

from tests.live.test_mqtt import running

ROOM = """
[pipelines.room]
kind = "hypothesis"
prior = { "it's busy }}" = 0.1, empty = 0.9 }
half_life = HALF_LIFE
alarms.busy = { above = 0.8, clear = 0.6 }
bands = {}
home_assistant = true
"""
STRONG = {"key": "back/room", "likelihood_ratio": 81}


async def test_a_belief_drifts_and_clears_its_alarm_with_no_message(port, tmp_path):
    async with running(ROOM.replace("HALF_LIFE", "2"), port, tmp_path) as outside:
        await outside.client.subscribe("kalmix/events/#", 1)
        await outside.send("kalmix/in/room", STRONG)
        events = await outside.read("kalmix/events/room/back%2Froom", 2)
        assert [(event["event"], event["active"]) for event in events] == [("busy", True), ("busy", False)]


async def test_discovery_and_state_are_sent_again_when_home_assistant_starts(port, tmp_path):
    async with running(ROOM.replace("HALF_LIFE", "1e9"), port, tmp_path) as outside:
        await outside.client.subscribe("homeassistant/+/+/config", 1)
        await outside.send("kalmix/in/room", STRONG)
        entities = await outside.read("homeassistant/#", 4)
        (state,) = await outside.read(entities[0]["state_topic"], 1)
        shown = {e["name"]: jinja2.Template(e["value_template"]).render(value_json=state) for e in entities}
        assert shown == {"it's busy }}": "90.0", "empty": "10.0", "band": state["band"], "busy": "ON"}
        for message in outside.heard:
            if message.topic.matches("homeassistant/#"):
                assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/config", message.topic.value, re.ASCII)
                assert json.loads(message.payload)["availability_topic"] == "kalmix/status"

        await outside.send("homeassistant/status", "online")
        assert (await outside.read("homeassistant/#", 8))[4:] == entities
        assert (await outside.read(entities[0]["state_topic"], 2))[1]["alarms"] == {"busy": True}
