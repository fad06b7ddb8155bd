"""`--app`: an ordinary Flower app on the virtual clock."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from flwr.serverapp.strategy import Strategy

import agefl
from agefl.runfolder import checkpoint
from agefl_sim.errors import InputError, Note, RunError
from tests.apps import EXAMPLE, WALK, walked, write_walk
from tests.support import played, same_results

LATE = {"network.deadline_s": 0.25}
"""Device 2 misses the round that starts its job."""
NOISY = "arrays = [each + np.random.rand() + random.random() for each in arrays]"


def result():
    return json.loads(Path("result.json").read_text())


def test_the_app_gets_its_result_and_carries_on():
    start = Strategy.start
    central = "lambda round, arrays: MetricRecord({'mean': arrays['0'].numpy().mean()})"
    walked(
        {"app.config.step": 3, "app.config.model.size": 2},
        before=f"options['evaluate_fn'] = {central}",
    )
    kept = result()
    assert kept["arrays"] == [pytest.approx([29, 29])] and Strategy.start is start
    assert [each["mean"] for each in kept["evaluate_metrics_serverapp"].values()] == pytest.approx(
        [1, 8, 15, 22, 29]
    )
    assert kept["train_metrics_clientapp"]["3"] == pytest.approx({"jobs": 3})
    assert kept["evaluate_metrics_clientapp"]["4"] == pytest.approx({"tests": 4, "eval_acc": 1 / 3})


def test_the_apps_configs_reach_its_clients_and_keep_what_its_strategy_writes():
    results = walked(
        server="""
        class Halving(FedAvg):
            def configure_train(self, round, arrays, config, grid):
                config["lr"] /= 2
                return super().configure_train(round, arrays, config, grid)
        """,
        before="""
        strategy = Halving()
        options["train_config"] = ConfigRecord({"lr": 16})
        options["evaluate_config"] = ConfigRecord({"k": 5})
        """,
        train="metrics['lr'] = message.content['config'].pop('lr')",
        evaluate="metrics['k'] = message.content['config']['k']",
    )
    assert list(results.updates["lr"]) == [8] * 3 + [4] * 3 + [2] * 3 + [1] * 3
    assert list(results.rounds["k"]) == pytest.approx([5] * 4)


def test_a_job_is_charged_its_examples_its_epochs_and_the_bytes_of_its_values():
    results = walked(
        {"app.epochs": 2, "app.config.model.size": 1000},
        train="""
        metrics |= {"epochs_run": 0.5} if device == 1 else {}
        metrics["num-examples"] *= context.state["counts"]["train"]
        """,
    )
    jobs = results.updates
    assert list(jobs["samples"][:6]) == [100, 200, 300, 200, 400, 600]
    assert list(jobs["computed_s"] - jobs["start_s"])[:6] == pytest.approx(
        [0.2, 0.1, 0.6, 0.4, 0.2, 1.2]
    )
    assert set(jobs["bits"]) == {64_000} and set(jobs["buffered"]) == {0}
    assert not results.rounds["collect_j"].any()
    assert list(results.devices["samples"]) == [400, 800, 1200]


def test_the_scheduler_sees_an_estimate_until_a_device_has_replied():
    seen_cycles = []

    class OneMoreEachRound:
        def select(self, seen):
            seen_cycles.append(list(seen.cycles / 1e6))
            return range(min(seen.round, 2))

    write_walk()
    results = played(WALK, selection_name=OneMoreEachRound())
    assert seen_cycles[:3] == [[256] * 3, [100] * 3, [100, 200, 150]]
    assert list(results.devices["samples"].fillna(0)) == [100, 200, 0]


def test_a_torch_apps_cycles_are_counted_for_the_whole_job():
    results = walked(
        {"network.train_cycles": None},
        train="""
        import torch
        from torch import nn
        model = nn.Sequential(nn.Linear(100, 50), nn.Dropout(), nn.Linear(50, 10))
        try:
            nn.Linear(1, 1)(torch.ones(5))
        except RuntimeError:
            pass
        for batch in torch.ones(metrics["num-examples"], 100).split(32) * 2:
            model(batch).sum().backward()
        with torch.no_grad():
            model(input=torch.ones(7, 100))
        """,
    )
    forward_cycles = 100 * 50 + 50 * 10
    cycles = [forward_cycles * (2 * 3 * samples + 7) for samples in (100, 200, 300)]
    jobs = results.updates
    assert list((jobs["computed_s"] - jobs["start_s"]) * 1e9) == pytest.approx(cycles * 4)


def test_counting_cycles_changes_no_result():
    lines = """
    import torch
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
    model(torch.rand(4, 3))
    arrays = [arrays[0] + (model[1].running_mean + torch.rand(3)).numpy()]
    """
    counted, given = walked({"network.train_cycles": None}, train=lines), walked(train=lines)
    assert counted.summary["model_sha256"] == given.summary["model_sha256"]


def test_the_strategy_samples_unless_a_selection_is_set():
    sampling = "strategy = FedAvg(fraction_train=0.3)"
    assert list(walked({"network.devices": 10}, before=sampling).rounds["used"]) == [3] * 4
    selection = {"network.devices": 10, "selection.name": "round-robin", "selection.count": 5}
    assert list(walked(selection, before=sampling).updates["device"]) == [*range(10)] * 2


def test_evaluation_is_on_the_available_devices_and_takes_no_time():
    away = {"network.online_s": 0.3, "network.offline_s": 0.2, "network.devices": 6}
    away |= {"app.config.rounds": 8}
    results = walked(away)
    decisions = results.decisions
    there = decisions[decisions["available"]].groupby("round")["device"].mean() / 6
    assert not decisions["available"].all()
    assert list(results.rounds["accuracy"].dropna()) == pytest.approx(list(there))
    untested = walked(away, before="strategy = FedAvg(fraction_evaluate=0)")
    assert untested.rounds["open_s"].equals(results.rounds["open_s"])
    assert untested.summary["accuracy"] is None


def test_the_apps_metrics_fill_the_tables_and_the_report():
    central = "lambda round, _: MetricRecord({'Accuracy': 20 * round, 'val_loss': 2, 'jobs': -1})"
    write_walk(before=f"options['evaluate_fn'] = {central}", evaluate="metrics['f1'] = [0.5, 0.25]")
    results = agefl.run(overrides=WALK | {"stop_at_accuracy": 0.6}, progress=False)
    last = results.rounds.iloc[-1]
    assert (last["round"], last["accuracy"], last["loss"], last["jobs"]) == (3, 0.6, 2, -1)
    assert (last["train_jobs"], last["federated_f1_1"]) == pytest.approx((3, 0.25))
    assert list(results.devices["accuracy"]) == pytest.approx([0, 1 / 3, 2 / 3])
    assert results.summary["metric_names"] == {"accuracy": "Accuracy", "loss": "val_loss"}
    page = (results.folder / "report.html").read_text()
    assert "The app walk ran 3 rounds" in page and "federated" in page
    assert (results.folder / "figures" / "train_jobs.pdf").exists()
    tested = pd.read_csv(results.folder / "figures" / "loss.csv")
    assert tested.iloc[0].tolist() == ["Test loss", 0, 2] and len(tested) == 4
    assert results.summary["initial_accuracy"] == 0
    stored = safetensors.numpy.load_file(results.folder / "model.safetensors")
    assert list(stored["0"]) == result()["arrays"][0]
    with pytest.raises(InputError, match="only the app can build its model"):
        results.model()


def test_a_late_update_is_rebased_unless_that_would_make_a_variance_negative():
    lines = {
        "before": "arrays = ArrayRecord([np.ones(1), np.ones(1)])",
        "train": "arrays[1] = (arrays[1] - step) / 10",
    }
    results = walked(LATE | {"app.config.rounds": 2, "strategy.staleness": "constant"}, **lines)
    assert results.summary["fates"]["cached"] == 1
    after_one = 1 + 5 / 3
    assert np.ravel(result()["arrays"]) == pytest.approx([after_one + 14 / 6, (0.01 + 0.1) / 2])


def test_late_replies_to_the_apps_own_strategy_are_rebased_only_if_asked():
    lines = {
        "server": """
        class Noting(FedAvg):
            def aggregate_train(self, round, replies):
                largest = max(each.content["arrays"]["0"].numpy()[0] for each in replies)
                return ArrayRecord([np.full(3, 10.0)]), MetricRecord({"largest": largest})
        """,
        "before": "strategy = Noting()",
        "train": "arrays = [np.full(3, 0.5)]",
    }
    with pytest.warns(Note, match="strategy.rebase = true"):
        assert walked(LATE, **lines).rounds["train_largest"][1] == 0.5
    assert walked(LATE | {"strategy.rebase": True}, **lines).rounds["train_largest"][1] == 9.5


def evaluated(metrics, **settings):
    central = f"options['evaluate_fn'] = lambda round, _: {metrics}"
    overrides = {f"app.{key}": value for key, value in settings.items()}
    return walked(overrides, before=f"strategy = FedAvg(fraction_evaluate=0); {central}")


def test_the_accuracy_is_that_of_the_last_test_and_not_of_training_or_of_one_class():
    metrics = "{'acc': [0.1], 'train_acc': 0.9, 'test_accuracy': round / 10, 'top5': 0.8}"
    sparse = f"MetricRecord({metrics}) if round == 3 else None"
    assert evaluated(sparse).summary["accuracy"] == 0.3
    assert evaluated(sparse, accuracy="top5").summary["accuracy"] == 0.8
    with pytest.warns(Note, match="app.loss: no test gave a metric error"):
        evaluated(sparse, loss="error")


def test_a_percentage_that_starts_below_one_is_not_taken_for_a_share():
    metrics = "MetricRecord({'acc': 0.9 * round})"
    with pytest.raises(InputError, match=r"acc has reached 1.8.* app.percent = true"):
        evaluated(metrics)
    assert evaluated(metrics, percent=True).summary["best_accuracy"] == pytest.approx(0.036)


def test_a_strategy_may_leave_out_a_round_and_the_app_may_exit():
    skipping = """
    class Skipping(FedAvg):
        def configure_train(self, round, *arguments):
            return super().configure_train(round, *arguments) if round % 2 else []
    """
    results = walked(server=skipping, before="strategy = Skipping()", after="raise SystemExit(0)")
    assert list(results.rounds["used"]) == [3, 0, 3, 0] and not results.summary["error"]


def test_an_app_whose_jobs_all_fail_gets_no_result():
    error = walked({"app.config.rounds": 9}, train="1 / 0").summary["error"]
    assert "every job failed" in error and not Path("result.json").exists()


def test_whole_numbered_first_arrays_take_the_strategys_types_as_under_flower():
    walked({"app.config.rounds": 1}, before="arrays = ArrayRecord([np.array([0, 0])])")
    assert result()["arrays"] == [pytest.approx([14 / 6] * 2)]


def test_an_aborted_job_leaves_the_state_as_it_was():
    jobs = walked(LATE | {"network.model_cache": False}).updates
    assert list(jobs.query("device == 0")["jobs"]) == [1, 2, 3, 4]
    assert list(jobs.query("device == 2")["jobs"]) == [1] * 4


def test_a_dropped_job_leaves_the_state_as_it_was_even_after_an_evaluation():
    Path("spells.csv").write_text("0,0,9\n1,0,9\n2,0,0.2\n2,0.3,9\n")
    jobs = walked(LATE | {"traces.availability": "spells.csv"}).updates.query("device == 2")
    assert list(jobs["fate"][:1]) == ["dropped"] and list(jobs["jobs"][:2]) == [1, 1]


def test_the_app_may_query_its_nodes_and_name_its_actions():
    results = walked(
        client="""
        @app.query("size")
        def size(message, context):
            context.state["asked"] = ConfigRecord({"by": message.content["task"]["name"]})
            content = RecordDict({"m": MetricRecord({"id": context.node_id})})
            return Message(content, reply_to=message)
        """,
        before="""
        asking = RecordDict({"task": ConfigRecord({"name": "me"})})
        replies = grid.send_and_receive(Message(asking, n, "query.size") for n in range(3))
        assert [reply.metadata.src_node_id for reply in replies] == grid.get_node_ids()
        assert [reply.content["m"]["id"] for reply in replies] == [0, 1, 2]
        """,
        train="assert context.state['asked']['by'] == 'me' and len(message.content) == 2",
    )
    assert results.summary["fates"]["on_time"] == 12


def test_a_private_strategy_keeps_its_federated_evaluation():
    private = "strategy = DifferentialPrivacyServerSideFixedClipping(FedAvg(), 0.0, 100.0, 3)"
    assert walked(before=private).summary["accuracy"] == pytest.approx(1 / 3)
    assert result()["arrays"] == [pytest.approx([1 + 4 * 14 / 6] * 3)]


def test_one_seed_gives_one_hash_and_clients_take_turns():
    alone = """
    import time
    assert not busy; busy.append(1); time.sleep(0.005); busy.clear()
    """
    write_walk(client="busy = []", train=alone + NOISY)
    runs = [played(WALK | {"seed": seed}, workers=4) for seed in (0, 0, 1)]
    assert same_results(runs[0].folder, runs[1].folder) and runs[0].summary["used"] == 3
    assert runs[0].summary["model_sha256"] != runs[2].summary["model_sha256"]


@pytest.mark.slow
def test_a_run_resumes_with_the_code_that_it_started_with_and_its_data(monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_S", 0)
    monkeypatch.setattr(checkpoint, "MAX_SHARE_OF_TIME", 1e9)
    write_walk(
        client="cache = None",
        server="""
        class Keeping(FedAdam):
            def configure_train(self, round, arrays, config, grid):
                self.grid = grid
                return super().configure_train(round, arrays, config, grid)

        def central(round, arrays):
            if round == 4 and __import__("os").environ.get("STOP"):
                raise KeyboardInterrupt
        """,
        before="""
        def counted(round, arrays):
            context.state[f"round {round}"] = ConfigRecord()
            return central(round, arrays)
        strategy, options["evaluate_fn"] = Keeping(), counted
        for _ in range(2):
            grid.send_and_receive([Message(RecordDict(), 0, "evaluate")])
        """,
        after="assert len(context.state) == 7",
        train=f"global cache; cache = pathlib.Path(__file__).with_name('data.csv').open(); {NOISY}",
    )
    Path("app/walk/data.csv").touch()
    changes = WALK | LATE | {"app.config.rounds": 6, "scheduler.name": "solver"}
    agefl.run(overrides=changes, out="whole", progress=False)
    whole = result()
    monkeypatch.setenv("STOP", "1")
    with pytest.raises(KeyboardInterrupt):
        agefl.run(overrides=changes, out="parts", progress=False)
    monkeypatch.delenv("STOP")
    write_walk(train="1 / 0")
    agefl.run(out="parts", resume=True, progress=False)
    assert same_results("whole", "parts") and result() == whole


def test_a_run_folder_repeats_its_run_when_the_app_is_gone():
    first = walked(train=NOISY)
    Path("app/walk/client.py").unlink()
    assert same_results(first.folder, played({}, first.folder / "scenario.toml").folder)
    shutil.rmtree("app")
    assert same_results(first.folder, played({}, first.folder / "scenario.toml").folder)


@pytest.mark.slow
def test_compare_varies_the_apps_config_and_the_network_alike():
    vary = {"app.config.learning-rate": [0.0, 0.2], "network.bandwidth_hz": [1e5, 1e6]}
    changes = {"app.config.num-server-rounds": 3, "scheduler.name": "fixed"}
    runs = agefl.compare(app=EXAMPLE, vary=vary, overrides=changes, seeds=1, jobs=1, progress=False)
    by_rate, by_band = (runs.results.groupby(key) for key in vary)
    assert by_rate["accuracy"].max()[0.0] < 0.2 and by_rate["accuracy"].min()[0.2] > 0.7
    assert by_band["latency_s"].min()[1e5] > 5 * by_band["latency_s"].max()[1e6]


def test_the_cache_of_hugging_faces_data_sets_is_no_input(monkeypatch):
    monkeypatch.setattr(
        pytest.importorskip("datasets").config, "HF_DATASETS_CACHE", Path.cwd() / "cache"
    )
    Path("rows.csv").write_text("x\n1\n")
    loading = "import datasets; datasets.Dataset.from_csv('rows.csv')"
    opened = json.loads((walked(before=loading).folder / "inputs/opened.json").read_text())
    assert "rows.csv" in opened and list(Path("cache").iterdir())
    assert not [name for name in opened if Path(name).is_relative_to(Path.cwd() / "cache")]


def test_an_error_after_the_last_round_loses_nothing():
    write_walk(after="1 / 0")
    with pytest.raises(RunError, match="ServerApp raised ZeroDivisionError"):
        agefl.run(overrides=WALK, out="out", progress=False)
    assert len(agefl.Results("out").rounds) == 4 and Path("out/model.safetensors").exists()


def test_a_job_that_raises_fails_with_the_apps_own_line():
    results = walked(train="assert device, 'no data'")
    assert results.summary["fates"]["failed"] == 4
    assert "no data" in results.summary["first_failure"]
    assert "client.py" in results.summary["first_failure"]


OWN_LOOP = "grid.send_and_receive([Message(RecordDict(), 0, 'train')])"


@pytest.mark.parametrize(
    ("lines", "changes", "message"),
    [
        ({"before": OWN_LOOP}, {}, "train messages by itself.*configure_train"),
        ({"before": f"try: {OWN_LOOP}\nexcept Exception: return"}, {}, "train messages by itself"),
        ({"before": "return"}, {}, "never starts a strategy"),
        ({"before": "strategy = FedXgbBagging()"}, {}, "XGBoost.*--timing-only"),
        (
            {"before": "strategy = FedAvg(min_available_nodes=9)"},
            {},
            "network.devices: is 3.* 9 nodes",
        ),
        ({"before": "arrays = ArrayRecord()"}, {}, "initial_arrays must"),
        ({"client": "import absent"}, {}, "(?s)absent.*Install the app and its dependencies"),
        ({}, {"app.config.rounds": 0}, "num_rounds must"),
        ({}, {"network.train_cycles": None}, "network.train_cycles: must be set"),
        ({}, {"app.config.stepp": 1}, r"app.config.stepp: .* did you mean step\?"),
        ({}, {"app.config.step": [1]}, "app.config.step: must be a number"),
        ({}, {"app.path": "."}, "app.path: .* pyproject.toml"),
        ({}, {"rounds": 7}, "rounds: has no effect on an app"),
        ({}, {"learning.learning_rate": 7}, "learning.learning_rate: has no effect on an app"),
        ({}, {"strategy.name": "FedAdam"}, "strategy.name: has no effect on an app"),
        ({}, {"compression.name": "sign"}, "compression.name: has no effect on an app"),
        ({}, {"timing_only": True}, "timing_only: cannot be used with an app"),
    ],
)
def test_what_cannot_run_is_refused_and_leaves_nothing(lines, changes, message):
    write_walk(**lines)
    with pytest.raises(InputError, match=message):
        agefl.run(overrides=WALK | changes, out="out", progress=False)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("side", "legacy"),
    [("server", "ServerApp(server_fn=print)"), ("client", "ClientApp(lambda context: None)")],
)
def test_the_legacy_api_is_refused(side, legacy):
    write_walk()
    with Path(f"app/walk/{side}.py").open("a") as file:
        file.write(f"\napp = {legacy}")
    with pytest.raises(InputError, match=f"walk.{side}:app uses Flower's legacy API.*Message API"):
        played(WALK)


def test_a_second_strategy_is_refused():
    error = walked(after="FedAvg().start(grid, arrays)").summary["error"]
    assert "starts a second strategy" in error


def test_threads_and_policy_training_are_refused():
    write_walk()
    with pytest.raises(InputError, match=r"--workers: .* --engine ray"):
        agefl.run(overrides=WALK, workers=2)
    with pytest.raises(InputError, match="app: a policy is trained on the timing alone"):
        agefl.train(overrides=WALK)


def test_a_legacy_strategy_is_refused_as_a_plug_in():
    with pytest.raises(InputError, match=r"strategy.name: .* legacy API.*flwr.serverapp.strategy"):
        played({"strategy.name": "flwr.server.strategy:FedAvg"})
