"""The pickers for a candidate and its baseline."""

from collections.abc import Collection, Sequence

from evaldash.api.workspace import RELATIVE_NAMES
from evaldash.dashboard.components import pickers, url
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.errors import NotFoundError
from evaldash.gating.review import BaselineCandidates, select_latest_run
from evaldash.model.run_info import RunInfo
from evaldash.model.suite import Suite


def pick_candidate(suite: Suite, system: str, resets: Sequence[str]) -> RunInfo:
    """Return the selected run of `system`, by default its latest. A change clears `resets` in the URL."""
    default = select_latest_run(suite, system)
    try:
        return pickers.pick_run(
            "candidate", "Candidate", suite, default, selectable_runs=suite.systems[system], resets=resets
        )
    except NotFoundError as error:
        advice = "If it ran in CI, import its results with `evaldash ingest`."
        raise NotFoundError(f"{error} {advice}") from error


def get_requested_baseline_id(suite: Suite, system: str) -> str | None:
    """Return the run id in the URL parameter `baseline`, after resolving `latest` or `previous` in it."""
    requested = url.get_parameter("baseline")
    if requested in RELATIVE_NAMES and requested not in suite.runs_by_id:
        requested = get_result_cache().catalog.find_run(requested, suite.name, system).run_id
        url.set_parameters(baseline=requested)
    return requested


def pick_baseline(
    candidates: BaselineCandidates, default_id: str | None, recorded_ids: Collection[str]
) -> str | None:
    """Return the run id of the selected baseline, or None if there is none.

    Args:
        candidates: The candidate and its possible baselines. The committed one need not be stored.
        default_id: The baseline to select if the URL names none.
        recorded_ids: The baselines of the candidate's recorded verdicts, which need not be stored either.
    """
    suite = candidates.suite
    requested_id = url.get_parameter("baseline")
    signed_ids = [
        signoff.run_id for signoff in reversed(candidates.signoffs) if signoff.run_id in suite.runs_by_id
    ]
    other_ids = [
        run.run_id
        for run in reversed(suite.runs)
        if run.run_id != candidates.candidate.run_id or run.run_id == requested_id
    ]
    all_ids = [candidates.committed_run_id, *recorded_ids, *signed_ids, *other_ids]
    run_ids = list(dict.fromkeys(filter(None, all_ids)))
    if not (run_ids or requested_id):
        return None

    def format_option(run_id: str) -> str:
        label = pickers.format_run_label(suite, run_id) if run_id in suite.runs_by_id else run_id
        if run_id == candidates.committed_run_id:
            return f"{label} · committed"
        return f"{label} · signed off" if run_id in signed_ids else label

    selected_id: str | None = pickers.pick_option(
        "baseline",
        "Baseline",
        run_ids,
        default_id,
        describe=format_option,
        optional=None if default_id else "No baseline",
        resets=["item", "verdict"],
        width="stretch",
    )
    return selected_id
