"""Kalmix as a user gets it: installed away from the checkout, with only its declared dependencies."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.live.operating import coins, heads

ROOT = Path(__file__).parents[1]
FOLDERS = {"kalmix": "kalmix", "engine": "kalmix/engine", "adapters": "kalmix/adapters"}


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A clean copy, because what an earlier build left in the checkout could hide a missing file."""
    if not shutil.which("uv"):
        pytest.skip("uv is not installed")
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "uv.lock", "README.md"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *words)
    return source


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--python", sys.executable, "--out-dir", folder, source)  # by way of the source distribution
    return next(folder.glob("*.whl"))


def install(source, what, folder):
    """Into an environment with the locked dependencies, which uv has at hand, and no development tools."""
    env = os.environ | {"UV_PROJECT_ENVIRONMENT": str(folder / "env")}
    run("uv", "sync", "--locked", "--no-dev", "--no-install-project", "--python", sys.executable, cwd=source, env=env)
    run("uv", "pip", "install", "--python", folder / "env", what)
    return folder / "env/bin/kalmix"


def test_the_wheel_holds_every_file(source, wheel):
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_elsewhere(source, wheel, tmp_path):
    kalmix = install(source, wheel, tmp_path)
    env = os.environ | {"KALMIX_CACHE": str(tmp_path / "cache")}
    output = run(kalmix, "replay", coins(tmp_path), "-", input='{"value": 1}\n' * 2, cwd=tmp_path, env=env)
    assert [heads(json.loads(line)) for line in output.splitlines()] == [1, 2]
    assert list((tmp_path / "cache").rglob("*.nbc"))
    assert not list((tmp_path / "env").rglob("*.nbc"))  # so an install that is read-only caches too
    again = subprocess.run([kalmix, "compile", "config.toml"], capture_output=True, text=True, cwd=tmp_path, env=env)
    assert (again.returncode, again.stderr) == (0, "")
    run(kalmix.with_name("python"), "-c", "import kalmix.live.service", cwd=tmp_path, env=env)
    assert not list((tmp_path / "env").glob("lib/*/site-packages/amqtt*"))


def test_an_install_from_a_git_url_runs(source, tmp_path):
    kalmix = install(source, f"git+{source.as_uri()}", tmp_path)
    config = coins(tmp_path)
    needs = {
        "pack": ["unpack", "a"],
        "dask": ["fit", config, "a", "-o", "b", "--workers", "2"],
        "demo": ["demo", "--seconds", "0"],
        "nats": ["work", config],
    }
    for extra, words in needs.items():
        (complaint,) = subprocess.run([kalmix, *words], capture_output=True, text=True).stderr.splitlines()
        assert complaint.endswith(f"pip install '.[{extra}]'")
    assert "air (track)" in run(kalmix, "check", ROOT / "configs/quickstart.toml", cwd=tmp_path)
