"""What a training found, in a few sentences."""

from agefl.results import Results


def training_headline(results: Results) -> list[str]:
    """The policy's result, its rivals', and how that differs from the validation on the curve."""
    summary = results.summary
    metric, better = ("utility", "higher") if summary["kind"] == "iiot" else ("cost", "lower")
    result = f"Trained {summary['agent']} to a {metric} of {summary[metric]:.3f}"
    step = f"The policy is that of step {summary['best_step']:,} of {summary['steps']:,}"
    if "baselines" not in results.tables:
        return [f"{result} ({better} is better), in {validation(results)}.", f"{step}."]

    rivals = results.baselines.set_index("scheduler")[metric].drop(summary["agent"])
    listed = ", ".join(f"{name} {value:.3f}" for name, value in rivals.items())
    curve = results.training.set_index("step")[metric]
    lines = [
        f"{result} ({better} is better), in a final test on this scenario.",
        f"On the same draws, which training never met: {listed}.",
        f"{step}, which did best in validation.",
        f"The progress line and the learning curve show {validation(results)}. That gave "
        f"{curve[summary['best_step']]:.3f} for this policy, and {curve.iloc[-1]:.3f} at the end.",
    ]
    if share := summary.get("solver_share"):
        handed = f"{share:.0%}" if share >= 0.01 else "under 1%"
        lines.append(f"In the final test, the guard handed {handed} of the rounds to the solver.")
    return lines


def is_general(results: Results) -> bool:
    """Whether the policy was trained and validated on random networks or cells."""
    return results.settings["agent"]["preset"] == "general"


def validation(results: Results) -> str:
    """What the learning curve measures, in words."""
    is_cell = results.summary["kind"] == "iiot"
    trial = "a shorter trial" if is_cell else "a trial without the guard,"
    if is_general(results):
        places = "cells" if is_cell else "networks"
        return f"validation: {trial} on random {places}, not on this scenario's"
    return f"validation: {trial} on draws of its own"
