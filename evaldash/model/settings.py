"""The policy settings that control how a suite's runs are read and interpreted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

# `exclude`: an error is neither a pass nor a failure. `fail`: it counts as the worst score.
type ErrorMode = Literal["exclude", "fail"]
ERROR_MODES = ("exclude", "fail")

MAIN_BRANCHES = ("", "main", "master", "HEAD")  # `HEAD`, like no branch, is what a CI checkout reports
DEFAULT_BRANCH_LABEL = "default_branch"  # the repository's default branch, where that is not one of the above


def normalize_branch(name: str) -> str:
    """Return the branch `name` without the prefix of a full or remote ref."""
    return name.removeprefix("refs/heads/").removeprefix("refs/remotes/").removeprefix("origin/")


class SuiteSettings(Struct, frozen=True):
    main_branch: str | None = None
    primary: str | None = None
    by: str = "bucket"
    cluster: str | None = None
    thresholds: Mapping[str, float] = {}
    higher_is_better: Mapping[str, bool] = {}
    not_rates: frozenset[str] = (
        frozenset()
    )  # metrics that are not rates although their scores are within 0..1
    scales: Mapping[str, tuple[float, float]] = {}  # the declared lowest and highest score, by metric
    errors: ErrorMode = "exclude"
    repository_url: str | None = None  # the base of links to commits
    gated_metrics: frozenset[str] = frozenset()  # the metrics whose own table sets a limit
    floored_metrics: frozenset[str] = frozenset()  # the metrics whose own table sets a floor
    import_options: Mapping[str, Any] = {}  # the defaults for reading the suite's tables, by option name

    @property
    def metric_names(self) -> list[str]:
        """The metrics that the policy makes primary, gives a direction or gates."""
        return [*filter(None, [self.primary]), *self.higher_is_better, *sorted(self.gated_metrics)]

    def get_direction(self, metric: Metric) -> bool | None:
        """Return whether the policy says that higher is better. A floor says so if `metric` does not."""
        is_implied = not metric.has_direction and metric.name in self.floored_metrics
        return self.higher_is_better.get(metric.name, True if is_implied else None)

    def apply_to_run(self, info: RunInfo) -> RunInfo:
        """Return `info` with the policy's primary metric, scales, thresholds and directions."""
        if not (
            self.primary or self.thresholds or self.higher_is_better or self.floored_metrics or self.not_rates
        ):
            return info
        metrics = {
            name: replace(
                metric,
                scale="positive" if name in self.not_rates and metric.is_rate else metric.scale,
                threshold=self.thresholds.get(name, metric.threshold),
            ).replace_direction(self.get_direction(metric))
            for name, metric in info.metrics.items()
        }
        return replace(
            info, metrics=metrics, primary=self.primary if self.primary in metrics else info.primary
        )

    def is_mainline(self, info: RunInfo) -> bool:
        """Return whether the run is outside a pull request, and on the main branch or on no branch."""
        if "pull_request" in info.labels:
            return False
        branch = normalize_branch(info.labels.get("branch", ""))
        return branch in (*MAIN_BRANCHES, self.main_branch or info.labels.get(DEFAULT_BRANCH_LABEL))


def validate_error_mode(errors: ErrorMode | None) -> None:
    """Raise `InputError` unless `errors` is None or one of `ERROR_MODES`."""
    if errors not in (None, *ERROR_MODES):
        raise InputError(f"errors must be one of {', '.join(ERROR_MODES)}, got {errors!r}.")
