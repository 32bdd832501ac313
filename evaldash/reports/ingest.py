"""The report of `evaldash ingest`: what was stored, and how the files were read."""

from collections.abc import Iterable, Iterator, Sequence

from evaldash.api.ingest import ImportedFile, ImportedSuite, IngestReport
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.formatting import format_count
from evaldash.model.metric import Metric, merge_metrics
from evaldash.model.run_info import RunInfo
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph

_MAX_LIST_LENGTH = 12
# For each outcome, the template for an import and for a dry run.
_OUTCOME_TEMPLATES = {
    "added": ("added {}", "would add {}"),
    "replaced": ("replaced {}", "would replace {}"),
    "repaired": ("repaired {}", "would repair {}"),
    "amended": ("updated the exclusion of {}", "would update the exclusion of {}"),
    "unchanged": ("{} already stored, unchanged", "{} already stored, unchanged"),
}
_SCALE_LABELS = {"binary": "pass/fail", "unit": "0 to 1"}
_DIRECTION_LABELS = {"lower": "lower is better", "unknown": "direction unknown"}


def build_ingest_report(report: IngestReport) -> list[Block]:
    """Return a summary of `report`, a section for each suite, and the readers' mappings and notes."""
    blocks: list[Block] = [Paragraph(_format_summary(report))] if report.files else []
    for suite in report.suites:
        blocks += [Heading(f"Suite {suite.name}"), Bullets(list(_describe_suite(suite)))]
    if lines := [*_describe_mappings(report.files), *_describe_notes(report.files)]:
        blocks += [Heading("How it was read"), Bullets(_truncate_lines(lines))]
    if report.passed_over:
        lines = [f"{name}: {reason}" for name, reason in report.passed_over.items()]
        blocks += [
            Heading(f"Passed over {format_count(len(lines), 'file')}"),
            Bullets(_truncate_lines(lines)),
        ]
    return blocks


def _format_summary(report: IngestReport) -> str:
    files = report.files
    source = files[0].source if len(files) == 1 else format_count(len(files), "file")
    formats = format_name_list(dict.fromkeys(file.format for file in files))
    outcomes = []
    for outcome, run_count in report.counts.items():
        import_template, dry_run_template = _OUTCOME_TEMPLATES[outcome]
        template = dry_run_template if report.dry_run else import_template
        if run_count:
            outcomes.append(template.format(format_count(run_count, "run")))
    summary = f"Read {source} ({formats}): {', '.join(outcomes) or 'no runs'}."
    if report.failures:
        summary += f" {len(report.failures):,} more could not be imported."
    return f"{summary} Dry run: nothing was stored." if report.dry_run else summary


def _describe_suite(suite: ImportedSuite) -> Iterator[str]:
    runs = suite.runs
    last_run = runs[-1]
    dates = _format_range(formatting.format_date(run.timestamp) for run in (runs[0], last_run))
    item_counts = sorted(run.n_items for run in runs)
    noun = "item" if item_counts[-1] == 1 else "items"
    items = f"{_format_range([f'{item_counts[0]:,}', f'{item_counts[-1]:,}'])} {noun}"
    score = (
        f"{last_run.primary} {formatting.format_score(last_run.metrics[last_run.primary], last_run.score)}"
    )
    if len(runs) == 1:
        yield f"Run {last_run.run_id}, {dates}: {items}, {score}."
    else:
        yield f"{len(runs):,} runs of {items}, {dates}. The last is {last_run.run_id}, with {score}."
    yield f"Metrics: {format_name_list(_describe_metrics(runs), _MAX_LIST_LENGTH)}."
    if unscored_counts := _format_unscored_counts(runs):
        yield f"Counted as neither a pass nor a failure: {unscored_counts}."
    if unfinished_ids := [run.run_id for run in runs if not run.finished]:
        yield f"Unfinished: {format_name_list(unfinished_ids)}."
    if systems_description := _describe_systems(suite):
        yield systems_description
    if suite.off_mainline_count:
        yield f"On other branches, and so outside history: {format_count(suite.off_mainline_count, 'run')}."


def _describe_systems(suite: ImportedSuite) -> str | None:
    systems = f"{format_count(len(suite.systems), 'system')}: {format_name_list(suite.systems)}"
    if suite.split_by_model:
        return f"Models run side by side, so each has its own history. {systems}. --system overrides this."
    if len(suite.models) > 1:
        return (
            f"One history, with a marker at each change of model: {format_name_list(suite.models)}. "
            "To keep models apart, give each a --system."
        )
    return f"{systems}." if len(suite.systems) > 1 else None


def _format_range(endpoints: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(endpoints))


def _describe_metrics(runs: Sequence[RunInfo]) -> Iterator[str]:
    primary = runs[-1].primary
    for name in dict.fromkeys([primary, *(name for run in runs for name in run.metrics)]):
        metric = merge_metrics([run.metrics[name] for run in runs if name in run.metrics])
        traits = _list_traits(metric, is_primary=name == primary)
        yield f"{name} ({', '.join(traits)})" if traits else name


def _list_traits(metric: Metric, *, is_primary: bool) -> list[str]:
    traits = [
        "primary" if is_primary else None,
        _SCALE_LABELS.get(metric.scale),
        _DIRECTION_LABELS.get(metric.direction),
        None if metric.reducer == "mean" else f"repeats merged by {metric.reducer}",
    ]
    return list(filter(None, traits))


def _format_unscored_counts(runs: Sequence[RunInfo]) -> str:
    counts = {
        "errored": sum(run.n_errors for run in runs),
        "skipped": sum(run.n_skipped for run in runs),
        "unscored": sum(run.n_unscored for run in runs),
    }
    return ", ".join(format_count(count, f"{kind} item") for kind, count in counts.items() if count)


def _describe_mappings(files: Sequence[ImportedFile]) -> list[str]:
    """Return one line for each distinct column mapping in `files`."""
    lines = []
    for file in files:
        pairs = [
            field if field == column else f"{field} = {column}" for field, column in file.mapping.items()
        ]
        if pairs:
            lines.append(f"Columns: {', '.join(pairs)}.")
    return list(dict.fromkeys(lines))


def _describe_notes(files: Sequence[ImportedFile]) -> Iterator[str]:
    """Yield each distinct note of `files`. With several files, it starts with those that it applies to."""
    sources_by_note: dict[str, list[str]] = {}
    for file in files:
        for note in dict.fromkeys(file.notes):
            sources_by_note.setdefault(note, []).append(file.source)
    for note, sources in sources_by_note.items():
        prefix = sources[0] if len(sources) == 1 else format_count(len(sources), "file")
        yield note if len(files) == 1 else f"{prefix}: {note}"


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_LIST_LENGTH
    if omitted_count <= 1:
        return lines
    return [*lines[:_MAX_LIST_LENGTH], f"... and {omitted_count:,} more, which --format json lists."]
