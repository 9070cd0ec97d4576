"""A contest in words, for the terminal, MLflow and Prefect."""

from collections.abc import Sequence

from trainshed.artifacts import markdown_table, markdown_text
from trainshed.errors import some_of
from trainshed.gate.records import Contest


def explain(contest: Contest | None) -> list[str]:
    if contest is None:
        return []
    low, high = contest.interval
    return [
        f"{contest.metric} {contest.challenger_score:.4f} against version {contest.champion_version}'s "
        f"{contest.champion_score:.4f}: a gain of {contest.gain:+.4f}, "
        f"{_interval_name(contest)} {low:+.4f} to {high:+.4f}.",
        *_method(contest),
    ]


def as_markdown(
    name: str, version: int, verdict: str, contest: Contest | None, held: Sequence[str] = ()
) -> str:
    parts = [f"**{markdown_text(name)}, version {version}:** {markdown_text(verdict)}."]
    if held:
        parts += [
            "Held, until `trainshed promote` accepts it:",
            "\n".join(f"- {markdown_text(each)}" for each in held),
        ]
    if contest:
        low, high = contest.interval
        rows = [
            ["", contest.metric],
            [f"version {version}", f"{contest.challenger_score:.4f}"],
            [f"version {contest.champion_version}, the champion before it", f"{contest.champion_score:.4f}"],
            ["gain", f"{contest.gain:+.4f}"],
            [_interval_name(contest), f"{low:+.4f} to {high:+.4f}"],
        ]
        parts += [markdown_table(rows), markdown_text(" ".join(_method(contest)))]
    return "\n\n".join(parts)


def _interval_name(contest: Contest) -> str:
    return f"{100 * contest.confidence:g}% interval"


def _method(contest: Contest) -> list[str]:
    groups = f", resampled in {contest.groups:,} related groups" * (contest.groups < contest.examples)
    sentences = [
        f"Both were scored on the same {contest.examples:,} test examples{groups}, "
        "each with its own preprocessing."
    ]
    for who, count in (
        ("the champion", contest.seen_by_champion),
        ("this version", contest.seen_by_challenger),
    ):
        if count:
            sentences.append(f"{count:,} more were dropped, since {who} was trained or chosen on them.")
    if unknown := contest.unknown_classes:
        sentences.append(
            f"{sum(unknown.values()):,} count as the champion's errors, "
            f"since it does not know their class: {some_of(unknown, 5)}."
        )
    return sentences
