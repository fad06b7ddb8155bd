"""Small Flower apps, written into a test's folder."""

from pathlib import Path
from textwrap import dedent, indent

from tests.support import ROOT, played

EXAMPLE = ROOT / "examples" / "flower_app"
PROJECT = """
[project]
name = "walk"
version = "1.0.0"

[tool.flwr.app]
publisher = "agefl"
components = { serverapp = "walk.server:app", clientapp = "walk.client:app" }
config = { rounds = 4, step = 1.0, model = { size = 3 }, out = "result.json" }
"""
IMPORTS = """
import json, pathlib, random
import numpy as np
from flwr.app import *
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import *
"""
SERVER = """
app = ServerApp()
{top}

@app.main()
def main(grid, context):
    config = context.run_config
    strategy, options, arrays = FedAvg(), {{}}, ArrayRecord([np.ones(config["model.size"])])
{before}
    result = strategy.start(grid, arrays, config["rounds"], **options)
    kept = {{
        name: {{round: dict(each) for round, each in records.items()}}
        for name, records in vars(result).items()
        if name != "arrays"
    }}
    kept["arrays"] = [each.tolist() for each in result.arrays.to_numpy_ndarrays()]
    pathlib.Path(config["out"]).write_text(json.dumps(kept))
{after}
"""
CLIENT = """
def counting(message, context, call_next):
    counts = context.state.setdefault("counts", MetricRecord())
    kind = message.metadata.message_type
    counts[kind] = counts.get(kind, 0) + 1
    return call_next(message, context)

app = ClientApp(mods=[counting])
{top}

@app.train()
def train(message, context):
    device = context.node_config["partition-id"]
    step = context.run_config["step"] * (device + 1)
    arrays = [each + step for each in message.content["arrays"].to_numpy_ndarrays(keep_input=False)]
    metrics = {{"num-examples": 100 * (device + 1), "jobs": context.state["counts"]["train"]}}
{train}
    content = RecordDict({{"arrays": ArrayRecord(arrays), "metrics": MetricRecord(metrics)}})
    return Message(content, reply_to=message)

@app.evaluate()
def evaluate(message, context):
    device = context.node_config["partition-id"]
    metrics = {{"num-examples": 1, "tests": context.state["counts"]["evaluate"]}}
    metrics |= {{"eval_acc": device / context.node_config["num-partitions"]}}
{evaluate}
    return Message(RecordDict({{"metrics": MetricRecord(metrics)}}), reply_to=message)
"""
WALK = {"app.path": "app", "network.devices": 3, "network.train_cycles": 1e6}
WALK |= {"scheduler.name": "fixed", "network.max_cpu_hz": 1e9, "network.fading": "none"}
"""Device d adds d + 1 to the model, and takes (d + 1) ÷ 10 s. A full round adds 14 ÷ 6."""


def write_walk(before="", after="", train="", evaluate="", server="", client=""):
    """An app in `app/`, with some more lines in its functions, or at the top of its modules."""
    parts = {"before": before, "after": after, "train": train, "evaluate": evaluate}
    parts = {name: indent(dedent(lines), "    ") for name, lines in parts.items()}
    (package := Path("app/walk")).mkdir(parents=True, exist_ok=True)
    (package.parent / "pyproject.toml").write_text(PROJECT)
    (package / "__init__.py").touch()
    (package / "server.py").write_text(IMPORTS + SERVER.format(top=dedent(server), **parts))
    (package / "client.py").write_text(IMPORTS + CLIENT.format(top=dedent(client), **parts))


def walked(overrides=None, **lines):
    """The tables of a run of that app."""
    write_walk(**lines)
    return played(WALK | (overrides or {}))
