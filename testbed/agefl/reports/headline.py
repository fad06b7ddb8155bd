"""What a command found, in a few plain sentences. The terminal and the report both show them."""

import math

from agefl.reports.comparison_headline import comparison_headline, reproduction_headline
from agefl.reports.training_headline import training_headline
from agefl.results import Results
from agefl.runfolder.folder import Summary
from agefl.scenario.experiment import OBJECT_PREFIX

_METRICS_SHOWN = 4
_FATES = {
    "on_time": "on time",
    "cached": "late and used from the cache",
    "too_old": "too old",
    "superseded": "replaced by a newer one",
    "aborted": "aborted at the close",
    "failed": "failed",
    "lost": "lost on the way",
    "dropped": "dropped by a device that became unavailable",
    "discarded": "discarded by the strategy",
    "pending": "still under way",
}
_ENDINGS = {
    "rounds": " The limit on rounds ended the run.",
    "stop_at_s": " The time limit, stop_at_s, ended the run.",
    "stop_at_accuracy": " The model reached stop_at_accuracy, which ended the run.",
    "batteries": " Every battery was spent, which ended the run.",
    "limit": " The run reached the most rounds that agefl allows, before stop_at_s.",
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
            return training_headline(results)
        case "compare", _:
            return comparison_headline(results)
    return reproduction_headline(results)


def _federated_run(summary: Summary) -> list[str]:
    span = (
        f"{summary['rounds']:,} rounds ({_rounded(summary['virtual_time_s'], 0)} virtual seconds)"
    )
    if summary["timing_only"]:
        result = f"Simulated the timing of {span}, with no training."
    elif "app" in summary:
        score = _score(summary)
        result = f"The app {summary['app']} ran {span}" + (
            f", and reached {score}." if score else "."
        )
    else:
        data = "your data" if summary["dataset"].startswith(OBJECT_PREFIX) else summary["dataset"]
        result = f"Reached {_score(summary)} on {data} after {span}."
    ending = _ENDINGS.get(summary.get("ended_by", ""), "")
    fates = [f"{count:,} {_FATES[fate]}" for fate, count in summary["fates"].items() if count]
    lines = [
        result,
        f"With {summary['devices']:,} devices under the {summary['scheduler']} scheduler, a round "
        f"took {_rounded(summary['latency_s'], 2)} s and {summary['energy_j']:.3g} J a device, and "
        f"its data was {_rounded(summary['age_s'], 2)} s old: a cost of "
        f"{_rounded(summary['cost'], 3)} (lower is better).",
        f"Updates: {', '.join(fates)}.{ending}",
    ]
    if lifetime_s := summary.get("lifetime_s"):
        lines.append(
            f"The first battery was spent after {lifetime_s:,.1f} s. Spent devices lower the cost, "
            "so compare accuracy and lifetime_s."
        )
    if failure := summary.get("first_failure"):
        lines.append(f"The first failure was in {failure}")
    return [f"The run failed: {summary['error']}", *lines] if summary["error"] else lines


def _rounded(value: float, decimals: int) -> str:
    """To so many decimals, unless that would leave fewer than two digits of it."""
    return f"{value:,.{decimals}f}" if value >= 10 ** (1 - decimals) else f"{value:.2g}"


def _score(summary: Summary) -> str:
    accuracy, loss, own = summary["accuracy"], summary["loss"], summary.get("test_metrics", {})
    shown = [f"{name} {each:.4g}" for name, each in own.items() if each is not None]
    others = ", ".join(shown[:_METRICS_SHOWN])
    if accuracy is None and loss is None and "app" in summary:
        return others
    score = f"a test loss of {math.nan if loss is None else loss:.4g}"
    score = score if accuracy is None else f"{accuracy:.2%} accuracy"
    names = summary.get("metric_names", {})
    kind = "loss" if accuracy is None else "accuracy"
    score += f" in its {names[kind]}" if names.get(kind, kind) != kind else ""
    return f"{score} ({others})" if others else score


def _cell_run(summary: Summary) -> list[str]:
    return [
        f"Utility was {summary['utility']:.2f} a slot (higher is better) over {summary['slots']:,} "
        f"slots, with {summary['devices']:,} devices under the {summary['scheduler']} scheduler.",
        f"The mean AoI was {summary['aoi']:.2f} slots, {summary['violations']:.1%} of devices were "
        f"over the threshold, and {summary['drop_ratio'] or 0:.1%} of packets were dropped.",
    ]
