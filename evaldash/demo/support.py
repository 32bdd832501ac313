"""The demo's RAG suite: a help-centre assistant whose score declines slightly with each release."""

from enum import IntEnum

import numpy as np

from evaldash.demo import events
from evaldash.demo.schedule import PULL_REQUESTS, Schedule, build_schedule, compute_short_hash
from evaldash.demo.support_items import BUCKETS, SupportItem, build_items
from evaldash.demo.table import ItemAllocator, SimulatedSuite, simulate_resources
from evaldash.model.arrays import FloatArray


class OutputKind(IntEnum):
    """The kinds of answer that the assistant gives. Those up to `VAGUE` can pass."""

    CORRECT = 0
    PARAPHRASED = 1
    VAGUE = 2  # passes under the first grader only
    INCORRECT = 3
    NOT_FOUND = 4
    UNAVAILABLE = 5
    GUESSED = 6  # incorrect, because the retrieved chunk ends before the fact


_STABLE_PASS_RATE = 0.9997
_PARAPHRASE_RATE = 0.15
_OUTAGE_RESOURCE_FACTOR = 1 / 20
_LARGE_BUCKETS = [bucket for bucket in BUCKETS if bucket != events.REGRESSED_PULL_REQUEST_BUCKET]
_MEAN_FAITHFULNESS = np.array([0.92, 0.9, 0.8, 0.3, 0.6, 0.0, 0.3])  # by `OutputKind`

# An explanation for each `OutputKind`, then one for a vague answer that the stricter grader fails.
_VAGUE_FAILURE_INDEX = len(OutputKind)
_SUPPORTED = "Every claim is supported by the retrieved passages."
_UNSUPPORTED = "The main claim is not in the retrieved passages."
_NO_CLAIM = "The answer makes no claim that could be checked against the passages."
_EXPLANATIONS = {
    "score": [
        "The answer states the same fact as the reference.",
        "The wording differs, but the fact matches the reference.",
        "The answer points to the right article, which is acceptable.",
        "The answer contradicts the reference on the fact that was asked for.",
        "The assistant found nothing, although the help centre covers this.",
        "This is an error message, not an answer.",
        "The retrieved passage is cut off before the fact, and the answer guesses wrongly.",
        "The answer points to an article but does not state the fact.",
    ],
    "faithfulness": [
        _SUPPORTED,
        _SUPPORTED,
        _SUPPORTED,
        _UNSUPPORTED,
        _NO_CLAIM,
        _NO_CLAIM,
        _UNSUPPORTED,
        _SUPPORTED,
    ],
}


def simulate_suite(rng: np.random.Generator) -> SimulatedSuite:
    """Return the suite's results for every scheduled run, with noise from `rng`."""
    schedule = build_schedule("rag", PULL_REQUESTS)
    items = build_items()
    buckets = [item.bucket for item in items]
    allocator = ItemAllocator(buckets, rng)
    is_holdout = allocator.take_items(30, *_LARGE_BUCKETS)
    is_added = allocator.take_items(12, "subscriptions", "account")
    is_vague = allocator.take_items(6, *_LARGE_BUCKETS)
    is_flaky = allocator.take_items(20, *_LARGE_BUCKETS)
    pass_rates = _simulate_pass_rates(schedule, allocator, rng)
    # Holdout items are stable, flaky or always failing. No event selects them, as that could identify them.
    pass_rates[:, is_holdout] = rng.permutation(np.repeat([0.999, 0.7, 0.0], [24, 3, 3]))
    pass_rates[:, is_flaky] = rng.uniform(0.45, 0.9, is_flaky.sum())

    is_paraphrased = rng.random(pass_rates.shape) < _PARAPHRASE_RATE
    is_success = rng.random(pass_rates.shape) < pass_rates
    fails_retrieval = (np.array(buckets) == events.DRIFT_BUCKET) | is_flaky
    is_outage = schedule.select_run(events.OUTAGE_RUN)
    output_kinds = np.where(fails_retrieval, OutputKind.NOT_FOUND, OutputKind.INCORRECT)
    has_short_chunks = schedule.select_run(events.REGRESSED_PULL_REQUEST_RUN) & (
        np.array(buckets) == events.REGRESSED_PULL_REQUEST_BUCKET
    )
    output_kinds = np.where(has_short_chunks, OutputKind.GUESSED, output_kinds)
    output_kinds = np.where(is_success, OutputKind.CORRECT, output_kinds)
    output_kinds = np.where(is_success & is_paraphrased, OutputKind.PARAPHRASED, output_kinds)
    output_kinds = np.where(is_success & is_vague, OutputKind.VAGUE, output_kinds)
    output_kinds = np.where(is_outage, OutputKind.UNAVAILABLE, output_kinds)[:, :, None]

    has_strict_grader = schedule.select_runs_from(events.GRADER_CHANGE_RUN)
    is_vague_failure = has_strict_grader[:, :, None] & (output_kinds == OutputKind.VAGUE)
    is_pass = (output_kinds <= OutputKind.VAGUE) & ~is_vague_failure

    noise = rng.normal(0, 0.04, (1, len(items), 1)) + rng.normal(0, 0.03, output_kinds.shape)
    faithfulness = np.where(
        output_kinds == OutputKind.UNAVAILABLE, 0, _MEAN_FAITHFULNESS[output_kinds] + noise
    )
    cost, latency = simulate_resources(schedule, output_kinds.shape, rng, cost=0.004, latency=2.4)
    resource_factor = np.where(is_outage, _OUTAGE_RESOURCE_FACTOR, 1)[:, :, None]
    return SimulatedSuite(
        schedule=schedule,
        provenance={
            "corpus_hash": [compute_short_hash("help centre")] * len(schedule),
            "grader": [
                "rubric-judge-v2" if is_strict else "rubric-judge-v1" for is_strict in has_strict_grader.flat
            ],
        },
        item_columns={
            "item_id": [item.item_id for item in items],
            "bucket": buckets,
            "difficulty": rng.choice(["easy", "medium", "hard"], len(items), p=[0.4, 0.4, 0.2]).tolist(),
            "channel": rng.choice(["chat", "email", "app"], len(items)).tolist(),
            "holdout": is_holdout.tolist(),
            "input": [item.question for item in items],
            "expected": [f"{item.correct_answer}." for item in items],
        },
        is_present=~is_added | schedule.select_runs_from(events.ITEMS_ADDED_RUN),
        outputs=[_build_outputs(item) for item in items],
        output_indices=output_kinds,
        scores={"score": is_pass.astype(float), "faithfulness": faithfulness.clip(0, 1).round(2)},
        explanations=_EXPLANATIONS,
        explanation_indices=np.where(is_vague_failure, _VAGUE_FAILURE_INDEX, output_kinds),
        cost=cost * resource_factor,
        latency=latency * resource_factor,
    )


def _simulate_pass_rates(
    schedule: Schedule, allocator: ItemAllocator, rng: np.random.Generator
) -> FloatArray:
    """Return the runs x items probability of a successful answer, with the events injected."""
    is_drifting = allocator.take_items(13, events.DRIFT_BUCKET)
    is_broken = np.zeros((len(schedule), len(is_drifting)), bool)
    drift_onset = schedule.run_ids.index(events.DRIFT_ONSET_RUN)
    first_failing_runs = np.linspace(drift_onset, len(schedule) - 12, is_drifting.sum()).astype(int)
    is_broken[:, is_drifting] = np.arange(len(schedule))[:, None] >= rng.permutation(first_failing_runs)

    is_after_incident = schedule.select_runs_from(events.INCIDENT_RUN)
    is_before_fix = ~schedule.select_runs_from(events.INCIDENT_FIX_RUN)
    is_broken |= is_after_incident & allocator.take_items(4, events.INCIDENT_BUCKET)
    is_broken |= is_after_incident & is_before_fix & allocator.take_items(11, events.INCIDENT_BUCKET)

    other_buckets = [
        name for name in _LARGE_BUCKETS if name not in (events.DRIFT_BUCKET, events.INCIDENT_BUCKET)
    ]
    is_broken |= schedule.uses_new_model & allocator.take_items(7, *other_buckets)
    is_broken |= ~schedule.uses_new_model & allocator.take_items(4, *other_buckets)

    is_regressed_run = schedule.select_run(events.REGRESSED_PULL_REQUEST_RUN)
    is_broken |= is_regressed_run & allocator.take_items(12, events.REGRESSED_PULL_REQUEST_BUCKET)
    is_broken |= ~is_regressed_run & allocator.take_items(6, "products", "shipping")

    is_broken |= allocator.take_items(
        7, *other_buckets, events.REGRESSED_PULL_REQUEST_BUCKET
    )  # these never pass
    return np.where(is_broken, 0.0, _STABLE_PASS_RATE)


def _build_outputs(item: SupportItem) -> list[str]:
    """Return the output text of `item` for each `OutputKind`."""
    source = f"You can read more in the {item.bucket} section of the Fernwhistle help centre."
    incorrect_source = source.replace(item.bucket, "general")
    return [
        f"Thanks for asking. {item.correct_answer}. {source}",
        f"Happy to help. {item.correct_answer}, according to our {item.bucket} guide.",
        f"Thanks for asking. That depends on your situation. {source}",
        f"Thanks for asking. {item.incorrect_answer}, as far as I can tell. {incorrect_source}",
        "Thanks for asking. I could not find this in the Fernwhistle help centre. Please contact support.",
        "Sorry, search is unavailable right now.",
        f"I'm sorry, the excerpt I found ends mid-sentence. My best guess: {item.incorrect_answer}. {source}",
    ]
