import inspect
import re
import tomllib
from pathlib import Path

import pytest

import agefl
from agefl.comparison.sweep import points_of
from agefl.scenario.app_project import App
from agefl.scenario.experiment import PRESETS, load
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl_server.settings import DEFAULT_OPTIONS
from agefl_sim.rounds.settings import ScriptedRound
from scripts import api_page
from tests.manual import PAGES, blocks
from tests.support import ROOT

SETTINGS = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")


def documented(title):
    """Each key under a title of docs/settings.md, with its default if it states one."""
    keys, section = {}, SETTINGS.split(f"\n## {title}\n")[1].split("\n## ")[0]
    for part in section.split("\n### "):
        table = part.partition("\n")[0]
        for key, default in re.findall(r"^\| `(\w+)` \| (?:`(.*?)` )?\|", part, re.MULTILINE):
            keys[f"{table}.{key}".lstrip(".")] = (
                tomllib.loads(f"v = {default}")["v"] if default else None
            )
    return keys


@pytest.mark.parametrize(
    ("title", "kind", "preset"),
    [("Federated scenarios", FederatedScenario, "demo"), ("IIoT scenarios", IIoTScenario, "iiot")],
)
def test_every_setting_is_documented_with_its_default(title, kind, preset):
    keys, defaults = documented(title), load(preset).scenario.model_dump()
    assert set(keys) == set(kind.dotted_keys())
    defaults["script"] = {
        name: ScriptedRound.model_fields[name].default
        for name in ("fading", "selected", "online", "lost")
    }
    defaults["app"] = App(path="").model_dump(exclude={"path"})
    defaults["traces"] = {"format": "table"}
    for key, stated in keys.items():
        table, _, name = key.rpartition(".")
        assert key == "kind" or stated == (defaults[table] if table else defaults).get(name), key


def test_the_api_page_is_current_and_explains_every_name_and_argument():
    page = api_page.page()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == page, "run `make api-page`"
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", page, re.DOTALL | re.MULTILINE))
    assert sorted(entries) == sorted(agefl.__all__)
    for name, entry in entries.items():
        if call := re.match(rf"\n`agefl\.{name}\(", entry):
            explained = " ".join(re.findall(r"^- `(.*?)`", entry[call.end() :], re.MULTILINE))
            arguments = inspect.signature(getattr(agefl, name)).parameters
            assert set(arguments) <= set(re.findall(r"\w+", explained)), name


def test_every_default_of_a_named_strategy_is_listed():
    plugins = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    for name, options in DEFAULT_OPTIONS.items():
        for key, value in options.items():
            assert re.search(rf"^\| `{name}` .*`{key} = {value}`", plugins, re.MULTILINE), name


def test_every_preset_is_documented():
    assert not [preset for preset in PRESETS if f"`{preset}`" not in SETTINGS]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_scenarios_are_valid(page):
    for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link
    Path("examples").symlink_to(ROOT / "examples")
    for text in blocks(page, "toml"):
        Path("s.toml").write_text(text)
        assert points_of(load("s.toml"), {}, 1)
