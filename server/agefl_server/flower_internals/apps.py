"""Flower's apps: building a bundle (FAB), loading its ClientApp, and their settings."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from flwr.cli.build import build_fab_from_files
from flwr.cli.install import install_from_fab
from flwr.clientapp import ClientApp
from flwr.common.config import get_project_config, parse_config_args
from flwr.serverapp import ServerApp
from flwr.supercore.inflatable.inflatable_utils import pull_objects
from flwr.supercore.object_ref import load_app


def build_fab(files: Mapping[str, bytes]) -> bytes:
    """The bundle of an app's files, as `flwr build` makes it."""
    return build_fab_from_files(files)[0]


def load_client_app(fab: bytes, folder: Path) -> ClientApp:
    """Install a bundle under `folder`, and import its ClientApp."""
    with redirect_stdout(io.StringIO()):
        installed = install_from_fab(fab, folder, skip_prompt=True)
    components = get_project_config(installed)["tool"]["flwr"]["app"]["components"]
    return load_app(components["clientapp"], ImportError, installed)


def parse_node_config(text: str) -> dict[str, Any]:
    """The values in a `--node-config`, read as `flower-supernode` reads them."""
    return parse_config_args([text])


def look_for_objects_sooner() -> None:
    """Have this ServerApp's grid wait only briefly for the objects of a reply that was announced.

    Flower waits a whole second for the first, which would be most of a round.
    """
    pull_objects.__kwdefaults__ = (pull_objects.__kwdefaults__ or {}) | {"initial_backoff": 0.03}


def is_legacy(app: ServerApp | ClientApp) -> bool:
    """Whether an app was written for the API before messages, with `server_fn` or `client_fn`."""
    return app._main is None if isinstance(app, ServerApp) else app._call is not None
