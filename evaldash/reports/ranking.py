"""A ranking of systems as a report."""

from evaldash.analysis.ranking import RankedSystem, Ranking
from evaldash.model.formatting import (
    FormattedNumber,
    format_count,
    format_date,
    format_magnitude,
    format_score,
    format_score_interval,
    truncate_middle,
)
from evaldash.model.metric import Metric
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table

DEFAULT_MAX_ROWS = 25
MAX_BUCKET_COLUMNS = 6
COST = Metric("cost", "positive", higher_is_better=False)
FRACTION = Metric("fraction")
LATENCY = Metric("latency", "positive", higher_is_better=False)


def build_ranking_report(ranking: Ranking, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the report of `ranking`. No table has more than `max_rows` rows."""
    blocks: list[Block] = [Heading(format_ranking_headline(ranking), 1)]
    blocks.append(Bullets([*describe_ranking(ranking), *ranking.warnings]))
    blocks.append(_build_system_table(ranking, max_rows))
    if len(ranking.bucket_item_counts) > 1:
        blocks += _build_bucket_blocks(ranking, max_rows)
    if ranking.unranked:
        unranked = sorted(ranking.unranked, key=lambda system: system.run.timestamp, reverse=True)
        rows = [
            [truncate_middle(system.system), format_date(system.run.timestamp), system.reason]
            for system in unranked[:max_rows]
        ]
        table = Table(["System", "Run date", "Reason"], rows, omitted_row_count=len(unranked) - len(rows))
        blocks += [Heading("Set apart, not ranked"), table]
    return blocks


def format_ranking_headline(ranking: Ranking) -> str:
    """Return the sentence that names the recommended system and how much worse it could be."""
    system = ranking.recommended
    tied = ranking.tied
    if len(tied) == 1:
        if system.rank_interval == (1, 1):
            return f"{system.system} is the best system"
        claim = f"{system.system} is the only system tied with the best"
    elif system.cost is None:
        claim = f"{system.system} has the best score of the {len(tied)} systems tied with the best"
    elif any(other.cost is None for other in tied):
        claim = f"{system.system} has the lowest known cost of the {len(tied)} systems tied with the best"
    else:
        claim = f"{system.system} is the cheapest of the {len(tied)} systems tied with the best"
    if ranking.max_shortfall is None:
        return f"{claim}, and these items cannot bound how much worse it could be"
    shortfall = format_magnitude(ranking.metric, ranking.max_shortfall)
    return f"{claim}, and could be up to {shortfall} worse than the true best"


def describe_ranking(ranking: Ranking) -> list[str]:
    """Return the sentences that stand below the headline."""
    best, recommended = ranking.systems[0], ranking.recommended
    shared_items = format_count(ranking.item_count, "shared item")
    sentences = [f"Best {ranking.metric.name} on {shared_items}: {_describe_system(ranking, best)}."]
    if recommended is not best:
        sentences.append(f"Cheapest of the tied systems: {_describe_system(ranking, recommended)}.")
    if ranking.unranked:
        unranked = format_count(len(ranking.unranked), "other system is", "other systems are")
        sentences.append(f"{unranked} set apart as not comparable.")
    sentences.append(
        "A system is tied if no other is significantly better on paired items, which does not show that they "
        f"are equal. Ties and rank intervals hold together with {(1 - ranking.alpha) * 100:g}% confidence."
    )
    oldest = format_date(min(system.run.timestamp for system in ranking.systems))
    newest = format_date(max(system.run.timestamp for system in ranking.systems))
    if oldest != newest:
        sentences.append(f"The ranked runs date from {oldest} to {newest}.")
    return sentences


def format_rank_interval(system: RankedSystem) -> str:
    """Return the plausible ranks of `system`, such as `1 to 4`."""
    best_rank, worst_rank = system.rank_interval
    text = str(best_rank) if best_rank == worst_rank else f"{best_rank} to {worst_rank}"
    return FormattedNumber(text, (best_rank + worst_rank) / 2)


def _describe_system(ranking: Ranking, system: RankedSystem) -> str:
    cost = "" if system.cost is None else f" at {format_score(COST, system.cost)} per item"
    return f"{system.system}, {format_score(ranking.metric, system.score)}{cost}"


def build_system_columns(ranking: Ranking) -> dict[str, list[str]]:
    """Return the cells of the ranking's table by column, without the columns that no system has."""
    metric = ranking.metric
    systems = ranking.systems
    columns: dict[str, list[str]] = {
        "System": [system.system for system in systems],
        "Score": [format_score(metric, system.score) for system in systems],
        f"{(1 - ranking.alpha) * 100:g}% CI": [
            format_score_interval(metric, system.ci) for system in systems
        ],
        "Rank": [format_rank_interval(system) for system in systems],
        "Tied": ["yes" if system.tied_with_best else "no" for system in systems],
    }
    if any(system.unscored_fraction for system in systems):
        columns["Unscored"] = [format_score(FRACTION, system.unscored_fraction) for system in systems]
    if any(system.cost is not None for system in systems):
        columns["Cost"] = [format_score(COST, system.cost) for system in systems]
        columns["Per solved"] = [format_score(COST, system.cost_per_solved_item) for system in systems]
        columns["Frontier"] = ["yes" if system.on_frontier else "" for system in systems]
    if any(system.latency is not None for system in systems):
        columns["Latency"] = [format_score(LATENCY, system.latency) for system in systems]
    return columns


def _build_system_table(ranking: Ranking, max_rows: int) -> Table:
    columns = build_system_columns(ranking)
    columns["System"] = [truncate_middle(name) for name in columns["System"]]
    rows = list(zip(*columns.values(), strict=True))[:max_rows]
    return Table(list(columns), rows, "l" + "r" * (len(columns) - 1), len(ranking.systems) - len(rows))


def _build_bucket_blocks(ranking: Ranking, max_rows: int) -> list[Block]:
    counts = ranking.bucket_item_counts
    buckets = sorted(counts, key=lambda bucket: -counts[bucket])[:MAX_BUCKET_COLUMNS]
    header = ["System", *(f"{truncate_middle(bucket, 24)} ({counts[bucket]:,})" for bucket in buckets)]
    rows = [
        [
            truncate_middle(system.system),
            *(format_score(ranking.metric, system.bucket_scores[name]) for name in buckets),
        ]
        for system in ranking.systems[:max_rows]
    ]
    table = Table(header, rows, "l" + "r" * len(buckets), len(ranking.systems) - len(rows))
    blocks: list[Block] = [Heading("Scores by bucket, with item counts"), table]
    if len(counts) > len(buckets):
        blocks.append(
            Paragraph(f"These are the largest of {len(counts):,} buckets. `--format json` has all.")
        )
    return blocks
