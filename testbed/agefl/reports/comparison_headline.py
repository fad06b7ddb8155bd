"""What a comparison or a reproduction found, in a few sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from agefl.analysis.comparison_tables import usable_metrics
from agefl.analysis.metrics import better_sign
from agefl.analysis.ranking import comparable_metrics, identical_values, rank, rounds_differ_in_size
from agefl.analysis.sweep_layout import SweepLayout
from agefl.results import Results

_RANKED_BY = {"accuracy": ".2%", "loss": ".4g", "utility": "z.2f", "cost": ".3f"}
"""The first of these that was measured ranks the variants, and is shown in this format."""
_IN_A_RACE = {"time_to_target_s": ".4g"}
"""Comes first where runs stop at an accuracy, since they then all end at about the same one."""
_NAMES_LISTED = 4
_GROUPS_RANKED = 4


def reproduction_headline(results: Results) -> list[str]:
    """How the paper's claims fared."""
    summary = results.summary
    verdicts = results.claims["verdict"].tolist()
    held, refuted, equal = map(verdicts.count, ("holds", "does not hold", "no difference"))
    no_difference = f"{equal} show no difference, " if equal else ""
    return [
        f"Of the paper's {len(verdicts)} claims, {held} hold here, {refuted} do not, "
        f"{no_difference}and for {len(verdicts) - held - refuted - equal} these runs cannot tell.",
        *["This was a quick run, whose policies are hardly trained."] * summary["quick"],
        *_about_the_runs(results),
    ]


def comparison_headline(results: Results) -> list[str]:
    """Which variant did best, if the runs can tell, and what the means rest on."""
    runs, summary = results.results, results.summary
    identical = [
        f"{'The variants' if key == 'variant' else f'For {key}, the values'} {_listed(values)} "
        "gave identical results in every run."
        for key, values in identical_values(runs, ["variant", *summary["varied"]])
    ]
    groups = _fair_groups(SweepLayout(runs, summary["varied"]))
    ranked = [runs[runs["label"].isin(labels)] for labels in groups[:_GROUPS_RANKED]]
    caveats = dict.fromkeys(sentence for group in ranked for sentence in _caveats(group))
    verdicts = [sentence for group in ranked for sentence in _ranking(group, summary["seeds"])]
    if len(groups) > len(ranked):
        verdicts.append(f"The report's tables mark any winner at all {len(groups):,} settings.")
    return [*caveats, *verdicts, *identical, *_about_the_runs(results)]


def _fair_groups(layout: SweepLayout) -> list[list[str]]:
    """The labels that met the same conditions. A plug-in's own options are no condition."""
    rivals = layout.rivals()
    if all(".options." in key for key in rivals[0][0]):
        return [list(layout.settings)]
    return [labels for _, labels in rivals]


def _caveats(runs: pd.DataFrame) -> Iterator[str]:
    if "lifetime_s" in comparable_metrics(runs):
        yield "Batteries were spent, which lowers the cost: compare accuracy and lifetime_s."
    if rounds_differ_in_size(runs):
        yield (
            "Some rounds wait for more devices than others, so a round's cost, age, energy and "
            "latency do not compare: use fleet_age_s, or the time and energy to a target."
        )


def _ranking(runs: pd.DataFrame, seeds_run: int) -> Iterator[str]:
    measured = comparable_metrics(runs)
    is_a_race = "ended_by" in runs and (runs["ended_by"] == "stop_at_accuracy").any()
    formats = _IN_A_RACE | _RANKED_BY if is_a_race else _RANKED_BY
    if not (metric := next((name for name in formats if name in measured), None)):
        return
    sign, number_format = better_sign(metric), formats[metric]
    leaders, beaten, score, seeds = rank(runs, sign * measured[metric])
    mean = f"{sign * score:{number_format}}"
    if len(leaders) > 1:
        yield f"These runs cannot tell {_listed(leaders)} apart in {metric}."
        if beaten:
            yield f"By the paired 95% intervals, {_listed(leaders[:1])} beats {_listed(beaten)}."
    elif beaten:
        yield f"Best mean {metric}: {leaders[0]}, with {mean}."
        yield "Its paired 95% interval against each of the others excludes zero."
    else:
        yield f"Mean {metric} of {leaders[0]}: {mean}."
    if seeds < seeds_run:
        yield f"That rests on as few as {seeds} of {seeds_run} seeds."
    if unranked := list(runs.loc[~runs["label"].isin(leaders + beaten), "label"].unique()):
        yield f"It leaves out {_listed(unranked)}, with no {metric} from any run."


def _about_the_runs(results: Results) -> Iterator[str]:
    summary, runs = results.summary, results.results
    if summary["seeds"] > 1:
        seeds = f"{summary['seeds']} seeds" + " or more" * (summary["command"] == "reproduce")
        yield f"{summary['runs']:,} runs, with {seeds} each; intervals are 95%."
    elif summary["runs"] == 1:
        yield "One run, which gives no intervals."
    else:
        yield f"{summary['runs']:,} runs, with one seed each, which gives no intervals."
    reached = usable_metrics(runs).get("reached_target")
    if reached is not None and (count := int(reached.sum())) < reached.count():
        yield (
            f"{count:,} of {reached.count():,} runs with training reached the target accuracy of "
            f"{summary['target_accuracy']:g}"
            + ("; the time and energy to it are means over those alone." if count else ".")
        )
    if summary["failed"]:
        yield f"{summary['failed']:,} failed, and are left out of the means."
        for _, run in runs.dropna(subset="error").head(1).iterrows():
            yield f"The first was {run['label']}, seed {run['seed']}: {run['error']}"


def _listed(names: Sequence[Any]) -> str:
    """A few names in a phrase. Each is quoted, since a label may hold commas."""
    words = [f'"{name}"' if isinstance(name, str) else str(name) for name in names]
    if len(words) > _NAMES_LISTED:
        words[_NAMES_LISTED - 1 :] = [f"{len(words) - _NAMES_LISTED + 1:,} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
