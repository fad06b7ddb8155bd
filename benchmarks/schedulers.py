"""Every built-in scheduler, and policies trained from three seeds, on draws that none has met."""

import tempfile
import time
from pathlib import Path

import agefl

QUIET = {"progress": False}


def show(label, scenario, overrides, metrics, out):
    results = agefl.run(
        scenario, overrides=overrides | {"seed": 1001}, timing_only=True, out=out, **QUIET
    )
    shown = [f"{name} {results.summary[name]:.3f}" for name in metrics]
    if scenario == "demo":
        least = results.devices.eval("on_time + cached").min() / results.summary["rounds"]
        shown.append(f"least used device {least:.1%}")
    print(f"{label:32}", *shown, sep="  ", flush=True)


KINDS = (
    (
        "demo",
        {"rounds": 20_000},
        ("cost", "age_s", "energy_j", "latency_s"),
        ("fixed", "solver", "ppo"),
    ),
    (
        "iiot",
        {"slots": 40_000},
        ("utility", "aoi", "violations", "drop_ratio"),
        ("round-robin", "greedy", "max-weight", "max-rate", "index", "sddqn"),
    ),
)

with tempfile.TemporaryDirectory() as scratch:
    for scenario, length, metrics, names in KINDS:
        for name in names:
            show(name, scenario, length | {"scheduler.name": name}, metrics, Path(scratch, name))
        for seed in range(3):
            policy, started_at = Path(scratch, f"{scenario}-{seed}"), time.perf_counter()
            agefl.train(scenario, overrides={"seed": seed}, out=policy, **QUIET)
            label = f"trained from seed {seed} in {time.perf_counter() - started_at:.0f} s"
            show(label, scenario, length | {"scheduler.policy": policy}, metrics, policy / "run")
