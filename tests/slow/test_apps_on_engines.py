"""An ordinary Flower app gives the same results on every engine, and under Flower itself."""

import json
from pathlib import Path

import numpy as np
import pytest

from agefl.engines.ray_cluster import ray_environment
from tests.apps import WALK, write_walk
from tests.slow.federation import superlink
from tests.support import cli, played, same_results, sets


@pytest.mark.parametrize("engine", ["ray", "superlink"])
def test_an_app_gives_the_local_results(engine):
    write_walk(
        client="""
        import torch
        OFFSET = torch.rand(1) + int(pathlib.Path(__file__).with_name("a.csv").read_text())
        """,
        train="""
        scores = torch.nn.Linear(3, 3)(torch.tensor(arrays[0]).float()) + OFFSET
        arrays = [scores.detach().numpy()]
        """,
    )
    Path("app/walk/a.csv").write_text("2")
    changes = WALK | {"network.devices": 2, "network.max_cpu_hz": [1e3, 26.5]}
    changes |= {"network.deadline_s": 1}
    del changes["network.train_cycles"]
    done = cli("run", "--engine", engine, "--out", "out", *sets(changes))
    assert done.returncode == 0, done.stderr
    local = played(changes)
    assert same_results("out", local.folder) and local.summary["fates"]["cached"] > 0


def test_the_result_is_that_of_flwr_run(processes):
    write_walk(
        before="""
        strategy = FedAdam(min_train_nodes=3, min_evaluate_nodes=3, min_available_nodes=3)
        arrays = ArrayRecord([np.ones(3, "float32"), np.arange(2)])
        options["evaluate_fn"] = lambda round, arrays: MetricRecord({"round": round})
        """,
        train="arrays = [np.cos(each * metrics['jobs']) for each in arrays]",
    )
    processes.environment |= ray_environment(processes.scratch)
    superlink(processes, "--simulation")
    command = [
        "flwr",
        "run",
        "app",
        "lab",
        "--stream",
        "--run-config",
        f"out='{Path.cwd()}/flower'",
    ]
    command += ["--federation-config", "num-supernodes=3 client-resources-num-cpus=2"]
    processes.start("flwr", command).wait(400)
    assert Path("flower").exists(), processes.log_of("flwr")
    played(WALK)
    flowers, ours = (json.loads(Path(name).read_text()) for name in ("flower", "result.json"))
    assert np.hstack(ours.pop("arrays")) == pytest.approx(np.hstack(flowers.pop("arrays")))
    for name, rounds in flowers.items():
        assert ours[name] == {round: pytest.approx(each) for round, each in rounds.items()}
