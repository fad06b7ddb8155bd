"""Importing the two halves of an app, and refusing those that agefl cannot run."""

import importlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from agefl.scenario.experiment import Experiment
from agefl.scenario.plugins import find
from agefl_server.flower_internals.apps import is_legacy
from agefl_sim.errors import InputError
from agefl_sim.seeds import derive, seed_globals

_Half = TypeVar("_Half", ServerApp, ClientApp)


def import_client(experiment: Experiment) -> ClientApp:
    """The app's ClientApp. Every process imports it first, so that all draw the same numbers."""
    assert experiment.app is not None
    if any(b"torch" in module.source for module in experiment.modules.values()):
        importlib.import_module("torch")  # Its generator can be seeded only once it is loaded.
    seed_globals(derive(experiment.scenario.seed, "app's imports"))
    return _imported(experiment, experiment.app.client, ClientApp)


def import_server(experiment: Experiment) -> ServerApp:
    """The app's ServerApp."""
    assert experiment.app is not None
    return _imported(experiment, experiment.app.server, ServerApp)


def repeatable_on(device: str) -> AbstractContextManager[Any]:
    """A GPU's kernels in their repeatable form. An app on the CPU may have no use for torch."""
    if device == "cpu":
        return nullcontext()
    from agefl_client.accelerator import repeatable_kernels

    return repeatable_kernels(device)


def _imported(experiment: Experiment, name: str, kind: type[_Half]) -> _Half:
    try:
        half = find(experiment, "app", name, built_in=())
    except InputError as error:
        if "ModuleNotFoundError" not in str(error):
            raise
        raise InputError(f"{error}\nInstall the app and its dependencies beside agefl") from None
    if not isinstance(half, kind):
        raise InputError(f"app: {name} must be a {kind.__name__}, not a {type(half).__name__}")
    if is_legacy(half):
        raise InputError(
            f"app: {name} uses Flower's legacy API (server_fn, client_fn, NumPyClient), which has "
            'no Strategy.start for agefl to take over. Flower\'s guide "Upgrade to Message API" '
            "shows how to port it"
        )
    return half
