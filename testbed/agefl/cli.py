"""The command line: a thin layer over the functions of the same names in `agefl`."""

import gc
import shlex
import signal
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import agefl
from agefl.analysis.defaults import DEFAULT_SEEDS, DEFAULT_TARGET, PAPER_SEEDS
from agefl.scenario.values import parse_value, parse_values, split_assignment
from agefl_sim.errors import AgeflError, RunError, notes_handled_by

if TYPE_CHECKING:
    from agefl.results import Results

_ROWS_PRINTED = 60
_WIDTH_WHEN_PIPED = 160

app = typer.Typer(
    help="A testbed for age-aware federated learning over wireless networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SCENARIO = "A TOML file, or a preset such as demo, mnist, fedavg, cell, baselines or iiot."
Scenario = Annotated[str | None, Argument(help=_SCENARIO, show_default=False)]
Out = Annotated[Path | None, Option(metavar="DIR", help="By default, a new folder under runs/.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as network.devices=20."),
]
App = Annotated[
    Path | None, Option("--app", metavar="DIR", help="Train with this Flower app, unchanged.")
]
TimingOnly = Annotated[bool, Option("--timing-only", help="Simulate the timing, with no training.")]
Jobs = Annotated[int | None, Option(help="Runs at once; by default, one for each core.")]


@app.command()
def run(
    scenario: Scenario = None,
    flower_app: App = None,
    sets: Sets = None,
    out: Out = None,
    timing_only: TimingOnly = False,
    engine: Annotated[
        str, Option(metavar="local|ray|superlink", help="Where the clients run.")
    ] = "local",
    connection: Annotated[
        str | None,
        Option(metavar="NAME", help="Your own SuperLink, as Flower's config.toml names it."),
    ] = None,
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help="Start a SuperLink here, for nodes that you start.",
        ),
    ] = None,
    keys: Annotated[
        Path | None,
        Option(metavar="DIR", help="Give it TLS and a token, from this folder; made if missing."),
    ] = None,
    workers: Annotated[
        int | None, Option(help="Clients that train at once; by default, one for each core.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Carry on the interrupted run in --out.")
    ] = False,
    auto_resume: Annotated[
        bool, Option("--auto-resume", help="Carry on this same run if it was interrupted.")
    ] = False,
) -> None:
    """Run one experiment."""
    results = agefl.run(
        scenario,
        app=flower_app,
        overrides=_overrides(sets),
        out=out,
        timing_only=timing_only,
        engine=engine,
        connection=connection,
        listen=listen,
        keys=keys,
        workers=workers,
        resume=resume,
        auto_resume=auto_resume,
    )
    _show(results)


@app.command()
def train(
    scenario: Scenario = None,
    agent: Annotated[
        str | None, Option(metavar="ppo|sddqn|dqn", help="By default, the scenario's own.")
    ] = None,
    sets: Sets = None,
    out: Out = None,
) -> None:
    """Train a scheduler's policy."""
    results = agefl.train(scenario, agent=agent, overrides=_overrides(sets), out=out)
    _show(results)
    name, policy = (
        f"scheduler.name={results.summary['agent']}",
        f"scheduler.policy={results.folder}",
    )
    typer.echo(f"To use it, add to a command: --set {name} --set {shlex.quote(policy)}")


@app.command()
def compare(
    scenario: Scenario = None,
    flower_app: App = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Try each of these values.")
    ] = None,
    seeds: Annotated[
        int, Option(help="Runs of each, from the scenario's seed up.")
    ] = DEFAULT_SEEDS,
    sets: Sets = None,
    out: Out = None,
    timing_only: TimingOnly = False,
    target_accuracy: Annotated[
        float, Option(help="Report the time and energy to reach this.")
    ] = DEFAULT_TARGET,
    jobs: Jobs = None,
    ray_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Do the runs on this Ray cluster.")
    ] = None,
) -> None:
    """Compare variants and settings over seeds."""
    varied: dict[str, list[Any]] = {}
    for key, values in (split_assignment(text, "--vary") for text in vary or ()):
        varied.setdefault(key, []).extend(parse_values(values))
    results = agefl.compare(
        scenario or "demo",
        app=flower_app,
        vary=varied,
        seeds=seeds,
        overrides=_overrides(sets),
        out=out,
        timing_only=timing_only,
        target_accuracy=target_accuracy,
        jobs=jobs,
        ray_address=ray_address,
    )
    _show(results)


@app.command()
def reproduce(
    paper: Annotated[str, Argument(metavar="dual-cache|iiot")],
    quick: Annotated[
        bool, Option("--quick", help="A small version, to see that it works.")
    ] = False,
    seeds: Annotated[
        int | None,
        Option(
            help="By default {dual-cache} for dual-cache, and {iiot} for iiot.".format_map(
                PAPER_SEEDS
            )
        ),
    ] = None,
    sets: Sets = None,
    out: Out = None,
    jobs: Jobs = None,
) -> None:
    """Reproduce a paper's figures, and test its claims."""
    _show(
        agefl.reproduce(
            paper, quick=quick, seeds=seeds, overrides=_overrides(sets), out=out, jobs=jobs
        )
    )


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR")],
    band: Annotated[
        str | None,
        Option(
            metavar="ci|sd|none",
            help="The spread over seeds: 95% intervals, one standard deviation, or none. "
            "By default, sd around curves and ci around points.",
        ),
    ] = None,
    width: Annotated[
        str, Option(metavar="column|page", help="Figures of 3.5 or 7.16 inches.")
    ] = "column",
) -> None:
    """Draw a folder's report again from its tables."""
    typer.echo(agefl.report(folder, band=band, width=width).folder / "report.html")


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Start a project: a scenario, a strategy, a Flower app."""
    agefl.init(folder)
    typer.echo(f"Wrote a project into {folder}. Its README.md says how to run it.")


@app.command()
def node(
    superlink: Annotated[str, Option(metavar="HOST:PORT", help="Where the SuperLink listens.")],
    node_config: Annotated[
        str, Option(help='Such as "partition-id=0". By default, the server picks the device.')
    ] = "",
    token: Annotated[
        str | None,
        Option(envvar="AGEFL_TOKEN", help="The line in the file `token` of the server's --keys."),
    ] = None,
    root_certificates: Annotated[
        Path | None, Option(metavar="FILE", help="For TLS without a token, as in flower-supernode.")
    ] = None,
    auth_supernode_private_key: Annotated[
        Path | None, Option(metavar="FILE", help="This node's own key, as in flower-supernode.")
    ] = None,
    max_wait_time: Annotated[
        float, Option(metavar="SECONDS", help="How long to wait for the SuperLink, or its return.")
    ] = 120,
) -> None:
    """Be one node of a run, until that run ends."""
    from agefl.engines.node import NodeOptions, serve_as_node

    serve_as_node(
        NodeOptions(
            superlink=superlink,
            node_config=node_config,
            token=token,
            root_certificates=root_certificates,
            private_key=auth_supernode_private_key,
            max_wait_s=max_wait_time,
        )
    )


def _overrides(sets: list[str] | None) -> dict[str, Any]:
    pairs = (split_assignment(text, "--set") for text in sets or ())
    return {key: parse_value(value) for key, value in pairs}


def _show(results: "Results") -> None:
    from agefl.reports.formatting import first_of
    from agefl.reports.headings import times_ten_to
    from agefl.reports.headline import headline
    from agefl.reports.means_tables import terminal_table

    if table := terminal_table(results):
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table

        names = (f"{each.name} {times_ten_to(each.power)}".strip() for each in table.columns)
        # A cell that is too wide is folded: cutting it would hide digits, or a count of seeds.
        columns = (Column(name, overflow="fold") for name in names)
        shown = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in table.rows[:_ROWS_PRINTED]:
            shown.add_row(*row)
        width = None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED
        Console(markup=False, emoji=False, width=width).print(shown)
        if notice := first_of(_ROWS_PRINTED, table.total_rows, "rows"):
            typer.echo(f"{notice.strip()} The CSV files hold them all.")
    typer.echo("\n".join(headline(results)))
    typer.echo(f"Tables are in {results.folder}; the report is {results.folder / 'report.html'}")
    if results.summary.get("failed"):
        raise typer.Exit(RunError.exit_status)


def _say(message: str) -> None:
    typer.echo(f"agefl: {message}".encode(errors="replace").decode(), err=True)


def main() -> None:
    """Run a command, and turn an expected error into one message and an exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-ups run
    warnings.filterwarnings("ignore", r"\d+ of \d+ runs failed")  # The closing lines say so.
    vars(typer.core)["HAS_RICH"] = False  # or it would put backslashes into the plain help
    gc.set_threshold(100_000)  # Loading torch makes a million objects, and none is garbage.
    try:
        with notes_handled_by(lambda note: _say(f"note: {' '.join(note.splitlines())}")):
            app(prog_name="agefl")
    except AgeflError as error:
        message, status = str(error), error.exit_status
    except MemoryError:
        message, status = "out of memory; use fewer devices, samples or workers", 1
    except OSError as error:
        message, status = f"{error.filename or 'the system'}: {error.strerror or error}", 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The command is done, and its status stands.
        if "triton" not in sys.modules:  # It would report its frozen objects as leaks.
            gc.freeze()  # or Python would search them all again as it exits
    _say(message)
    sys.exit(status)
