"""What a comparison or a reproduction found, in a few sentences."""

from agefl.runfolder.results import Results


def reproduction_headline(results: Results) -> list[str]:
    """How the paper's claims fared."""
    summary = results.summary
    verdicts = results.claims["verdict"].tolist()
    held, fell = verdicts.count("holds"), verdicts.count("does not hold")
    return [
        f"Of the paper's {len(verdicts)} claims, {held} hold here, {fell} do not, and for "
        f"{len(verdicts) - held - fell} these runs cannot tell.",
        *["This was a quick run, whose policies are hardly trained."] * summary["quick"],
        *_runs(results),
    ]


def comparison_headline(results: Results) -> list[str]:
    """Which variant did best, and over how many runs."""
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
