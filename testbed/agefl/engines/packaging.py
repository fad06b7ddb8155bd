"""The folder of a Flower app that runs a scenario."""

import base64
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from agefl.scenario.bundle import INPUTS, Files
from agefl.scenario.experiment import SCENARIO_FILE
from agefl.scenario.schema import FederatedScenario
from agefl_sim.errors import InputError

CALLER = "caller"
"""The key in the run config of the node to which the results go. See `relay.py`."""
BUNDLE_FILE = "bundle.json"
"""Flower drops policies, traces and some modules from an app, so they travel inside this."""

_MAX_BUNDLE_MEGABYTES = 9  # Flower's limit for a whole app is 10.
_SCENARIO_AND_MODULES = (".py", ".toml")
_NOT_IN_RUN_CONFIG = ("kind", "timing_only", "agent.", "app.", "variants", "script.")
_APP_MODULE = '''"""The scenario beside this file, as a Flower app."""

from pathlib import Path

import agefl

apps = agefl.flower_apps(Path(__file__).parent)
'''
_RUN_CONFIG_NOTE = """\
# `flwr run --run-config` accepts only keys that are listed here. An empty one keeps the scenario's
# value; write a list or a table inside a string. `out` is the run's folder, on the server.
[tool.flwr.app.config]"""


def app_files(bundled: Files | None = None, more_config: Mapping[str, str] = {}) -> Files:
    """An app that holds `bundled`, or else runs the `scenario.toml` that is put beside it."""
    keys = [
        key for key in FederatedScenario.dotted_keys() if not key.startswith(_NOT_IN_RUN_CONFIG)
    ]
    config: dict[str, Any] = {"scenario": SCENARIO_FILE, "out": ""} | dict.fromkeys(keys, "")
    components = {"serverapp": "flower_app:apps.server", "clientapp": "flower_app:apps.client"}
    app = {"publisher": "agefl", "components": components, "config": {**config, **more_config}}
    project = {
        "name": "agefl-experiment",
        "version": "1.0.0",
        "description": "An agefl experiment",
        "dependencies": [],
    }
    pyproject = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    files = {
        "pyproject.toml": pyproject.replace("[tool.flwr.app.config]", _RUN_CONFIG_NOTE).encode(),
        "flower_app.py": _APP_MODULE.encode(),
    }
    if bundled is None:
        return files
    encoded = {
        name: base64.b64encode(zlib.compress(content)).decode() for name, content in bundled.items()
    }
    if sum(map(len, encoded.values())) > _MAX_BUNDLE_MEGABYTES * 2**20:
        raise InputError(
            f"--engine: the run's inputs exceed the {_MAX_BUNDLE_MEGABYTES} MB, when compressed, "
            "that a Flower app can carry; shorten the traces, or use --listen, which sends none"
        )
    return files | {BUNDLE_FILE: json.dumps(encoded).encode()}


def scenario_files(app: Path) -> Files:
    """The scenario and its modules, from the folder of an installed app."""
    if (app / BUNDLE_FILE).exists():
        encoded = json.loads((app / BUNDLE_FILE).read_bytes())
        return {name: zlib.decompress(base64.b64decode(text)) for name, text in encoded.items()}
    paths = [path for path in app.rglob("*") if path.suffix in _SCENARIO_AND_MODULES]
    return {path.relative_to(app).as_posix(): path.read_bytes() for path in paths}


def files_for_clients(files: Files) -> Files:
    """The scenario and the user's code, without the policy and the traces."""
    return {
        name: data
        for name, data in files.items()
        if name.endswith(_SCENARIO_AND_MODULES) or not name.startswith(INPUTS)
    }
