import pytest

from kalmix import ConfigError, Engine
from kalmix.config import load_config
from kalmix.config.track import PRESETS
from tests.support import ROOT, feed_all, tracker

TRACK = '[pipelines.p]\nkind = "track"\n{}\n[pipelines.p.sensors.s]\n{}'
GPS = 'model = "position"\nsigma = { x = 1, y = 1 }'
BAYES = '[pipelines.p]\nkind = "hypothesis"\nprior = {{ {} }}\nsensors.s.likelihood.on = {{ {} }}'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[pipeline.p]", "pipeline: unknown name; did you mean `pipelines`?"),
        ("[pipelines.p", "not valid TOML"),
        ("", "pipelines: is missing"),
        ("[pipelines.p]", "pipelines.p: needs a `kind`"),
        ('[pipelines.p]\nkind = "tracker"', "did you mean `track`?"),
        ('[pipelines."a/b"]\nkind = "mean"', "a name goes into topics"),
        (TRACK.format("dimension = 2", GPS), "pipelines.p.dimension: unknown name; did you mean `dimensions`?"),
        (TRACK.format('target = "plane"', GPS), "pipelines.p.target: cannot be `plane`; the known ones are aircraft"),
        (TRACK.format('lateness = "2"', GPS), "leave out the quotes"),
        (TRACK.format("lateness = nan", GPS), "pipelines.p.lateness"),
        (TRACK.format("dimensions = 1", GPS), "sensors.s.sigma.y: needs `dimensions = 2`"),
        (TRACK.format('subscribe = "#"', GPS), "own output"),
        (TRACK.format('publish = "kalmix/in/p/{key}"', GPS), "own output"),
        (TRACK.format('subscribe = "a/#/b"', GPS), "whole last level"),
        (TRACK.format('fields.x = { from = "e", unit = "kt" }', GPS), "fields.x.unit: `kt` is no unit of x"),
        (TRACK.format('modes.m = { model = "constant_turn", noise = 1 }', GPS), "modes.m.turn_rate: is missing"),
        (TRACK.format("transition = { interval = 1, matrix = [[1]] }", GPS), "needs 3 rows of 3"),
        (TRACK.format("", 'model = "position"\nsigma = 5'), "sensors.s.sigma: should be a table"),
        (TRACK.format("", 'model = "position"\nsigma = { x = 0 }'), "sensors.s.sigma.x: should be greater"),
        (TRACK.format("", 'model = "radar"\nposition = [0, 0]\nsigma = { doppler = 1 }'), "carrier: is missing"),
        (TRACK.format("", 'model = "radar"\nposition = [0, 0, 0]\nsigma = { range = 1 }'), "has 3 numbers"),
        (TRACK.format("", 'model = "geodetic"\nsigma = { lat = 1 }'), "`horizontal`, in metres"),
        (TRACK.format('sensors.g = { model = "geodetic", sigma.horizontal = 1 }', GPS), "origin: is missing"),
        (BAYES.format("yes = 1.0, no = 0.0", "yes = 0.9, no = 0.1"), "prior.yes: exactly 1 would pin the answer"),
        (BAYES.format("yes = 0.5, no = 0.5", "yes = 0.9, no = 0"), "likelihood.on.no: exactly 0 would pin"),
        (BAYES.format("yes = 0.5, no = 0.4", "yes = 0.9, no = 0.1"), "sums to 0.9"),
        (BAYES.format("yes = 0.5, no = 0.5", "yes = 0.9"), "needs a likelihood under `no`"),
    ],
)
def test_an_error_names_the_file_the_entry_and_the_fix(tmp_path, text, words):
    path = tmp_path / "my.toml"
    path.write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_config(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_config_answers_its_sample(path):
    from kalmix.replay.command import open_logs

    (sample,) = (ROOT / "configs" / "samples").glob(f"{path.stem}.*")
    engine = Engine.from_file(path)
    with open_logs(engine, [sample]) as (_, batches):
        answered = {block.pipeline for batch in batches for block in engine.process(batch).estimates if len(block)}
    assert (answered, engine.rejected) == (set(engine.pipelines), {})


@pytest.mark.parametrize("target", [name for name in PRESETS if name != "any"])
def test_each_preset_follows_a_target_at_its_speed_limit(target):
    speed = PRESETS[target]["max_speed"]
    subject = tracker({"s": {"model": "position", "sigma": {"x": 1, "y": 1}}}, target=target)
    estimates = feed_all(subject, [{"time": t, "x": speed * t, "y": 0} for t in range(20)])
    assert estimates[-1]["vx"] == pytest.approx(speed, rel=0.01)
    assert not any(estimate["outlier"] for estimate in estimates)


@pytest.mark.parametrize("target", [name for name in PRESETS if name != "any"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_a_transition_of_three_rows_covers_the_first_three_modes_of_a_preset(target, dimensions):
    sensors = {"s": {"model": "position", "sigma": {"x": 1}}}
    transition = {"interval": 1, "matrix": [[0.8, 0.1, 0.1]] * 3}
    (config,) = tracker(sensors, target=target, dimensions=dimensions, transition=transition).config.pipelines.values()
    assert list(config.all_modes()) == list(PRESETS[target]["modes"])[:3]


def test_on_a_line_a_preset_turns_no_more_but_still_stands_still():
    subject = tracker({"s": {"model": "position", "sigma": {"x": 1}}}, target="vehicle", dimensions=1)
    models = [mode.model for mode in next(iter(subject.config.pipelines.values())).all_modes().values()]
    assert models == ["constant_velocity"] * 3 + ["stationary"]
