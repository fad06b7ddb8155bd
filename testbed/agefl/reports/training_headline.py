"""What a training found, in a few sentences."""

from agefl.runfolder.results import Results


def training_headline(results: Results) -> list[str]:
    """The policy's result, its rivals', and the step that it is from."""
    summary = results.summary
    figure, better = ("utility", "higher") if summary["kind"] == "iiot" else ("cost", "lower")
    lines = [
        f"Trained {summary['agent']} to a {figure} of {summary[figure]:.3f} ({better} is better)."
    ]
    if "baselines" in results.tables:
        rivals = results.baselines.set_index("scheduler")[figure].drop(summary["agent"])
        listed = ", ".join(f"{name} {value:.3f}" for name, value in rivals.items())
        lines.append(f"On the same draws, which training never met: {listed}.")
    return [*lines, f"The policy is that of step {summary['best_step']:,} of {summary['steps']:,}."]
