"""`agefl node`: a SuperNode that stays warm.

A stock SuperNode starts a process for each message, which imports torch again. This one keeps a
worker for the whole run. If the worker crashes or passes its time limit, only that job is lost.
"""

import math
import os
import ssl
import sys
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from click import ClickException
from flwr.app import Context, Message, RecordDict

from agefl.engines import keys
from agefl.engines.addresses import parse_address
from agefl.engines.hosted_app import answer, load_app, preload
from agefl.process.children import Processes
from agefl.process.worker import Worker
from agefl_client.protocol import STATE_DIR
from agefl_client.wire import TIME_LIMIT, WIRE
from agefl_server.flower_internals import fleet_client as fleet
from agefl_server.flower_internals.apps import parse_node_config
from agefl_server.flower_internals.messages import app_failed, no_answer
from agefl_server.settings import no_reply_within
from agefl_sim.errors import AgeflError, InputError, RunError

_CONNECT_S = 5
_RETRY_PAUSE_S = 0.25
_SPEAKS_PLAIN_HTTP = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL")
"""What OpenSSL's releases call a greeting that is not TLS."""
_REFUSED_FOR_S = 25
"""A node that restarts with its own key is refused until the SuperLink has missed the old one."""


@dataclass(frozen=True)
class NodeOptions:
    """The arguments of `agefl node`."""

    superlink: str
    node_config: str
    token: str | None
    root_certificates: Path | None
    private_key: Path | None
    max_wait_s: float


def serve_as_node(options: NodeOptions) -> None:
    """Serve a SuperLink until its run ends. If it is gone for `max_wait_s`, that is an error."""
    link, node_config = _Link(options), _node_config(options.node_config)
    with Processes() as processes:
        # A proxy is for the web, from which the worker may download. The SuperLink needs none.
        os.environ["no_proxy"] = "*"
        # States outlast a worker and a server's restart, and by default end with this process.
        app = _App(processes, {STATE_DIR: str(processes.scratch / "state")} | node_config)
        try:
            while True:
                connection = link.join()
                # A server that restarts has forgotten its nodes, which then join it anew.
                with suppress(fleet.UnknownNodeError), connection.online():
                    _say(f"joined {options.superlink} as node {connection.node.node_id}")
                    _answer_messages(connection, app)
        except fleet.RunEndedError:
            _say("the run has ended")
        finally:
            app.worker.kill()


def _answer_messages(connection: fleet.FleetConnection, app: "_App") -> None:
    while True:
        if message := connection.receive():
            with suppress(fleet.RefusedError):  # Its run has been stopped.
                reply = app.answer(message, connection)
                if reply.has_error():
                    _say(f"failed: {reply.error.reason}")
                connection.send(reply)


class _Link:
    """Finds the SuperLink, checks that it is the right one, and gets this node admitted."""

    def __init__(self, options: NodeOptions) -> None:
        self.options, self.place = options, parse_address("--superlink", options.superlink)
        self.token = keys.Token.parse(options.token, "the token") if options.token else None
        self.key = options.private_key and keys.private_key_at(options.private_key)
        if self.token and options.root_certificates:
            raise InputError("--root-certificates: is not needed with a token; give only one")
        if self.key and not (self.token or options.root_certificates):
            raise InputError("--auth-supernode-private-key: needs TLS; give --root-certificates")
        if not options.max_wait_s >= 0:
            raise InputError(f"--max-wait-time: must be at least 0, not {options.max_wait_s}")
        try:
            trusted = options.root_certificates
            self.tls = ssl.create_default_context(cafile=trusted) if trusted else None
        except OSError as error:
            raise InputError(f"--root-certificates {trusted}: cannot be used: {error}") from None

    def join(self) -> fleet.FleetConnection:
        """A connection on which this node has been accepted."""
        address = fleet.Address(self.options.superlink, self._tls_for(self._wait_for_server()))
        key, retry_for_s = self.key or fleet.new_key(), self.options.max_wait_s
        connection = fleet.FleetConnection(address, key, retry_for_s=retry_for_s)
        try:
            if not self.key:
                connection.register(self.token.secret if self.token else "")
            connection.activate(_REFUSED_FOR_S)
        except (fleet.RefusedError, fleet.UnknownNodeError) as refusal:
            raise RunError(
                f"{self.options.superlink} refused this node; check its token, or that its key is "
                f"registered and not in use, and that its clock is right ({refusal})"
            ) from None
        return connection

    def _wait_for_server(self) -> str | None:
        """The certificate that the SuperLink shows, or None if it has no TLS."""
        give_up_at = time.monotonic() + self.options.max_wait_s
        while True:
            try:
                return ssl.get_server_certificate(self.place, timeout=_CONNECT_S)
            except (OSError, UnicodeError) as error:
                if getattr(error, "reason", None) in _SPEAKS_PLAIN_HTTP:
                    return None
            if time.monotonic() > give_up_at:
                raise fleet.UnreachableError(
                    f"no SuperLink answered at {self.options.superlink} within "
                    f"{self.options.max_wait_s:g} s (--max-wait-time)"
                )
            time.sleep(_RETRY_PAUSE_S)

    def _tls_for(self, certificate: str | None) -> ssl.SSLContext | None:
        superlink = self.options.superlink
        if certificate is None:
            if self.token or self.tls:
                raise RunError(f"{superlink} has no TLS, so it is not the server that you named")
            return None
        if self.tls:
            return self.tls
        if not self.token:
            raise InputError(
                f"{superlink} uses TLS; set {keys.TOKEN_VARIABLE}, or give --root-certificates"
            )
        if keys.fingerprint_of(certificate) != self.token.fingerprint:
            raise RunError(f"{superlink} is not the server that the token is from")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=certificate)
        # The token pins this one certificate, so neither its names nor its issuer are checked.
        tls.check_hostname, tls.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
        return tls


class WorkerError(RunError):
    """The app raised or crashed, which is no trouble with the SuperLink."""


class _App:
    """The ClientApp of the present run, in a worker. Each run gets a fresh worker."""

    def __init__(self, processes: Processes, node_config: dict[str, Any]) -> None:
        self.processes, self.node_config = processes, node_config
        self.contexts: dict[int, Context] = {}
        self.run_id: int | None = None
        self.last_query: dict[int, Message] = {}
        self._start_worker()

    def answer(self, message: Message, connection: fleet.FleetConnection) -> Message:
        """The app's reply, or else an error that says why there is none."""
        run_id = message.metadata.run_id
        wire: Any = message.content.get(WIRE) or {}
        limit_s = wire.get(TIME_LIMIT, math.inf)
        try:
            if self.run_id != run_id:
                self._load(message, connection)
            job = self.worker.submit(answer, message, self.contexts[run_id])
            reply, self.contexts[run_id] = _result_of(job, connection, limit_s)
        except TimeoutError:
            self._replace_worker()
            return no_answer(message, no_reply_within(limit_s))
        except WorkerError as error:
            self._replace_worker()
            return app_failed(message, str(error))
        if wire and limit_s == math.inf:
            self.last_query = {run_id: message}
        return reply

    def _load(self, message: Message, connection: fleet.FleetConnection) -> None:
        """Give a fresh worker the app of a message's run."""
        run_id, node_id = message.metadata.run_id, message.metadata.dst_node_id
        if self.run_id is not None:
            self._replace_worker()
        fab, config = connection.app_of(run_id)
        context = Context(run_id, node_id, self.node_config, RecordDict(), config)
        self.contexts.setdefault(run_id, context)
        _result_of(self.worker.submit(load_app, fab), connection)
        if query := self.last_query.get(run_id):  # It loads the data, on no job's time.
            _result_of(self.worker.submit(answer, query, context), connection)
        self.run_id = run_id

    def _start_worker(self) -> None:
        self.worker = Worker(self.processes, "worker", stderr=None)
        self.run_id = None
        self.worker.submit(preload)

    def _replace_worker(self) -> None:
        self.worker.kill()
        self._start_worker()


def _result_of(
    call: Future[Any], connection: fleet.FleetConnection, limit_s: float = math.inf
) -> Any:
    """Wait for a worker's call, but no longer than `limit_s`, or than the run lasts."""
    give_up_at = time.monotonic() + limit_s
    while not wait([call], max(min(give_up_at - time.monotonic(), 1), 0)).done:
        connection.require_a_run()
        if time.monotonic() >= give_up_at:
            raise TimeoutError
    try:
        return call.result()
    except AgeflError as error:
        raise WorkerError(str(error)) from None


def _node_config(text: str) -> dict[str, Any]:
    try:
        config = parse_node_config(text)
    except (ClickException, OSError, ValueError):
        config = {}
    if text.strip() and not config:
        example = "\"partition-id=0 dataset='own.npz'\""
        raise InputError(
            f"--node-config: must look like {example}, with text in quotes, not {text!r}"
        )
    return config


def _say(message: str) -> None:
    print(f"agefl node: {message}", file=sys.stderr)
