"""`--engine superlink`: a SuperLink inside this process, and by default its nodes beside it."""

import ipaddress
import logging
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomli_w
from flwr.serverapp import Grid

from agefl.engines import keys
from agefl.engines.addresses import LOOPBACK, parse_address
from agefl.engines.options import EngineOptions
from agefl.engines.packaging import app_files, files_for_clients
from agefl.execution.federated import Connect
from agefl.process.children import Processes, log_tail
from agefl.runfolder.folder import STATE_FOLDER, is_finished
from agefl.scenario.bundle import Files
from agefl.scenario.schema import FederatedScenario
from agefl_client.protocol import PARTITION_ID, STATE_DIR
from agefl_sim.errors import InputError, Note, RunError

MAX_OWN_NODES = 64


@contextmanager
def own_superlink(
    processes: Processes,
    scenario: FederatedScenario,
    inputs: Files,
    options: EngineOptions,
    out: Path,
) -> Iterator[Connect]:
    """Reserve a port, on which the SuperLink listens once the run has passed its checks."""
    if not options.listen and scenario.network.devices > MAX_OWN_NODES:
        raise InputError(
            f"network.devices: --engine superlink starts at most {MAX_OWN_NODES} nodes on one "
            "machine, since each needs about 700 MB; use --engine ray, or --listen"
        )
    host, port = parse_address("--listen", options.listen) if options.listen else (LOOPBACK, 0)
    folder = options.keys if options.listen else processes.scratch / "keys"
    with ExitStack() as stack:
        listener = stack.enter_context(_bound(host, port))
        token = keys.token_of(folder, host) if folder else None
        if not options.listen:
            _start_nodes(processes, scenario.network.devices, listener.getsockname()[1], token, out)
        _note_how_nodes_join(options, listener)

        from agefl_server.backends.packing import PackingGrid  # The nodes are loading meanwhile.
        from agefl_server.flower_internals.apps import build_fab
        from agefl_server.flower_internals.fleet_server import FleetServer, Protection
        from agefl_server.flower_internals.link_state import LinkGrid

        fab = build_fab(app_files(files_for_clients(inputs)))
        grid, protection = LinkGrid(fab, keys.public_keys_in(folder) if folder else ()), None
        if folder and token:
            tls = (folder / keys.CERTIFICATE_FILE, folder / keys.KEY_FILE)
            protection = Protection(*tls, secret=token.secret)
        server = FleetServer(grid, protection)
        stack.enter_context(_without_flowers_log())

        def announce_end(kind: type[BaseException] | None, *exception: object) -> None:
            if kind is not KeyboardInterrupt or is_finished(out):  # Else nodes wait for a resume.
                server.announce_end()

        def connect() -> Grid:
            stack.enter_context(server.serving(listener))
            if options.listen:
                stack.push(announce_end)
            return PackingGrid(grid, scenario.nodes.reply_timeout_s)

        try:
            yield connect
        except RunError as error:
            raise RunError("\n".join([str(error), *_last_words(processes)[:1]])) from None


def _last_words(processes: Processes) -> list[str]:
    """How each of agefl's own nodes ended, of those that have."""
    return [
        f"{name} ended with status {node.returncode}:\n{log_tail(processes.log_of(name))}"
        for name, node in processes.children.items()
        if node.poll() is not None
    ]


def _bound(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if port and sys.platform != "win32":  # so that a server that restarts gets its port back
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise InputError(f"--listen {host}:{port}: cannot listen there: {cause}") from None
    return listener


def _start_nodes(
    processes: Processes, devices: int, port: int, token: keys.Token | None, out: Path
) -> None:
    command = [sys.executable, "-P", "-m", "agefl", "node", "--superlink", f"{LOOPBACK}:{port}"]
    command += ["--max-wait-time", "inf"]  # The server may first have to download its data.
    for device in range(devices):
        config = processes.scratch / f"node-{device}.toml"
        settings = {PARTITION_ID: device, STATE_DIR: str(out.absolute() / STATE_FOLDER)}
        config.write_bytes(tomli_w.dumps(settings).encode())  # A path may hold any character.
        own = [*command, "--node-config", str(config)]
        processes.start(f"node {device}", own, {keys.TOKEN_VARIABLE: str(token)})


def _note_how_nodes_join(options: EngineOptions, listener: socket.socket) -> None:
    host, port, *_ = listener.getsockname()
    if options.keys:
        name = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
        note = f"on each node, set {keys.TOKEN_VARIABLE} to the line in "
        note += f"{options.keys / keys.TOKEN_FILE}, and run: agefl node --superlink {name}:{port}"
    elif not ipaddress.ip_address(host).is_loopback:
        note = f"whoever can reach port {port} can join as a node, and so read the scenario, your "
        note += "modules and the model, and send updates; --keys DIR admits only your own nodes"
    else:
        return
    warnings.warn(note, Note, stacklevel=1)


@contextmanager
def _without_flowers_log() -> Iterator[None]:
    """Flower's handlers log each request, and each stranger's that they refuse."""
    log = logging.getLogger("flwr")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)
