"""What a command found, in a few plain sentences. The terminal and the report both show them."""

from agefl.results.folder import Summary
from agefl.results.outputs import Results

_FATES = {
    "on_time": "on time",
    "cached": "late and used from the cache",
    "too_old": "too old",
    "superseded": "replaced by a newer one",
    "aborted": "aborted at the close",
    "failed": "failed",
    "pending": "still under way",
}


def headline(results: Results) -> list[str]:
    """The result first, then what explains it."""
    summary = results.summary
    match summary["command"], summary["kind"]:
        case "run", "federated":
            return _federated_run(summary)
        case "run", _:
            return _cell_run(summary)
        case "train", _:
            return _training(results)
        case "compare", _:
            return _comparison(results)
    verdicts = results.claims["verdict"].tolist()
    held, fell = verdicts.count("holds"), verdicts.count("does not hold")
    return [
        f"Of the paper's {len(verdicts)} claims, {held} hold here, {fell} do not, and for "
        f"{len(verdicts) - held - fell} these runs cannot tell.",
        *["This was a quick run, whose policies are hardly trained."] * summary["quick"],
        *_runs(results),
    ]


def _federated_run(summary: Summary) -> list[str]:
    span = f"{summary['rounds']:,} rounds ({summary['virtual_time_s']:,.0f} virtual seconds)"
    if summary["accuracy"] is None:
        result = f"Played the timing of {span}, with no training."
    else:
        result = f"Reached {summary['accuracy']:.2%} accuracy on {summary['dataset']} after {span}."
    fates = [f"{count:,} {_FATES[fate]}" for fate, count in summary["fates"].items() if count]
    lines = [
        result,
        f"With {summary['devices']:,} devices under the {summary['scheduler']} scheduler, a round "
        f"took {summary['latency_s']:.2f} s and {summary['energy_j']:.2f} J a device, and its data "
        f"was {summary['age_s']:.2f} s old: a cost of {summary['cost']:.3f} (lower is better).",
        f"Updates: {', '.join(fates)}.",
    ]
    if failure := summary.get("first_failure"):
        lines.append(f"The first failure was in {failure}")
    return [f"The run failed: {summary['error']}", *lines] if summary["error"] else lines


def _cell_run(summary: Summary) -> list[str]:
    return [
        f"Utility was {summary['utility']:.2f} a slot (higher is better) over {summary['slots']:,} "
        f"slots, with {summary['devices']:,} devices under the {summary['scheduler']} scheduler.",
        f"The mean AoI was {summary['aoi']:.2f} slots, {summary['violations']:.1%} of devices were "
        f"over the threshold, and {summary['drop_ratio'] or 0:.1%} of packets were dropped.",
    ]


def _training(results: Results) -> list[str]:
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


def _comparison(results: Results) -> list[str]:
    means = results.means.dropna(subset="mean")
    for figure, sign, shown in (("accuracy", 1, ".2%"), ("utility", 1, ".2f"), ("cost", -1, ".3f")):
        if not (rows := means[means["figure"] == figure]).empty:
            best = rows.iloc[(sign * rows["mean"]).argmax()]
            return [
                f"Best mean {figure}: {best['label']}, with {best['mean']:{shown}}.",
                *_runs(results),
            ]
    return _runs(results)


def _runs(results: Results) -> list[str]:
    summary, seeds = results.summary, results.summary["seeds"]
    lines = [
        f"{summary['runs']:,} runs, with "
        + (
            f"{seeds} seeds each; intervals are 95%."
            if seeds > 1
            else "one seed each, which gives no intervals."
        )
    ]
    if summary["failed"]:
        lines.append(f"{summary['failed']:,} failed, and are left out of the means.")
        for _, run in results.results.dropna(subset="error").head(1).iterrows():
            lines.append(f"The first was {run['label']}, seed {run['seed']}: {run['error']}")
    return lines
