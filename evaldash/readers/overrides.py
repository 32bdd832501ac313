"""Application of the user's import options, such as `--suite` and `--label`, to the runs of a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from evaldash.errors import InputError, format_name_list, suggest_name
from evaldash.model.read_options import ReadOptions
from evaldash.model.run_info import PROVENANCE_FIELDS
from evaldash.readers import names
from evaldash.readers.columns import build_text_array
from evaldash.readers.dates import NO_TIME, TimestampParseError, parse_timestamps, to_datetime
from evaldash.readers.validation import UnvalidatedRun


def apply_overrides(runs: Sequence[UnvalidatedRun], options: ReadOptions) -> Iterator[UnvalidatedRun]:
    """Yield `runs` with `options` applied.

    In a file with one run, options replace the file's values. In a file with several runs, a timestamp
    or label only fills in what a run lacks.

    Raises:
        InputError: If an option would merge distinct runs, names an unknown metric or is not a valid time.
    """
    _check_runs_stay_distinct(runs, options)
    metric_names = list(dict.fromkeys(name for run in runs for name in run.info.metrics))

    def resolve_metric(name: str) -> str:
        for candidate in (name, names.to_metric_name(name)):
            if candidate in metric_names:
                return candidate
        raise InputError(f"{runs[0].source} has no metric {name!r}. {suggest_name(name, metric_names)}")

    primary = resolve_metric(options.primary) if options.primary else None
    directions = dict.fromkeys(map(resolve_metric, options.higher_is_better), True)
    directions |= dict.fromkeys(map(resolve_metric, options.lower_is_better), False)
    timestamp = _parse_timestamp(options)
    is_single_run = len(runs) == 1

    for run in runs:
        info = run.info
        file_labels = {**info.labels, **info.provenance}
        labels = {**file_labels, **options.labels} if is_single_run else {**options.labels, **file_labels}
        info = replace(
            info,
            suite=options.suite or info.suite,
            system=options.system or info.system,
            run_id=options.run_id or info.run_id,
            stem=None if options.run_id else info.stem,
            timestamp=timestamp if timestamp and (is_single_run or not run.has_timestamp) else info.timestamp,
            labels={name: value for name, value in labels.items() if value and name not in PROVENANCE_FIELDS},
            provenance={name: labels[name] for name in PROVENANCE_FIELDS if labels.get(name)},
            primary=primary if primary and primary in info.metrics else info.primary,
            metrics={
                name: metric.replace_direction(directions.get(name)) for name, metric in info.metrics.items()
            },
            sample=bool(options.sample or info.sample),
        )
        yield structs.replace(run, info=info, has_timestamp=run.has_timestamp or timestamp is not None)


def _check_runs_stay_distinct(runs: Sequence[UnvalidatedRun], options: ReadOptions) -> None:
    for field in ("suite", "system", "run_id"):
        values = {getattr(run.info, field) for run in runs} - {None}
        if getattr(options, field) and len(values) > 1:
            raise InputError(
                f"{runs[0].source} has several values of {field} ({format_name_list(sorted(values))}), "
                f"and --{field.replace('_', '-')} would make them one. "
                f"Omit the option, or ignore the column with --map {field}=."
            )


def _parse_timestamp(options: ReadOptions) -> datetime | None:
    if not options.timestamp:
        return None
    try:
        timestamp = parse_timestamps(build_text_array([str(options.timestamp)]), options.date_order)[0]
    except TimestampParseError as error:
        raise error.to_input_error(f"--timestamp is {options.timestamp!r}") from None
    return None if timestamp == NO_TIME else to_datetime(timestamp)
