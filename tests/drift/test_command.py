"""The `drift` command and API, on synthetic and real histories."""

import numpy as np
import pytest

import evaldash
from evaldash.demo import events
from tests.builders import write_csv


def test_incremental_and_batch_ingestion_raise_the_same_alarms(cli, tmp_path, scores):
    scores[14:, :15] = 0
    scores[24:, 20:40] = 0
    incremental_alarms = []
    for day, row in enumerate(scores[:30], 1):
        item_count = 200 if day > 9 else 120
        rows = [
            {"item_id": f"q{index}", "bucket": index // 40, "score": row[index]}
            for index in range(item_count)
        ]
        store = evaldash.open_store()
        evaldash.ingest(
            store, write_csv(tmp_path / "run.csv", rows, run_id=day, timestamp=f"2026-01-{day:02}")
        )
        incremental_alarms += [
            (alarm.bucket, alarm.run_id, alarm.onset_run_id)
            for alarm in evaldash.drift(store).alarms
            if alarm.run_id == str(day)
        ]
    batch_alarms = [
        (alarm["bucket"], alarm["run_id"], alarm["onset_run_id"])
        for alarm in cli("drift", "--format", "json").json["alarms"]
    ]
    assert batch_alarms == incremental_alarms
    assert [onset for *_, onset in batch_alarms] == ["15", "25"]


def test_text_output_lists_items_and_escapes_bucket_names(cli, scores, build_store):
    scores[30:, :12] = 0
    store = build_store(scores, buckets=["@all\x1b[31m"] * 40 + ["b"] * 160)
    result = cli("drift", "--store", store.path, "--shift", 0.05, "--arl", 500)
    assert result.exit_code == 0
    assert "1 open alarm in 60 mainline runs" in result.unwrapped_stdout
    assert "q00000 100.0% 0.0%" in result.unwrapped_stdout
    assert "one false alarm in 500 runs" in result.unwrapped_stdout
    assert "\x1b" not in result.stdout
    assert "Bucket `@all" in cli("drift", "--store", store.path, "--format", "markdown").stdout


@pytest.mark.parametrize(
    ("option", "value", "expected_message"),
    [
        ("--shift", 2, "use --shift 0.02"),
        ("--shift", 0, "above 0"),
        ("--shift", "nan", "above 0"),
        ("--arl", 0.05, "from 10"),
        ("--metric", "scor", "Did you mean"),
    ],
)
def test_invalid_option_is_a_usage_error(cli, build_store, option, value, expected_message):
    result = cli("drift", "--store", build_store(np.ones((2, 3))).path, option, value)
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_gpt_checkup_history_alarms_at_the_switch_to_gpt_4o(cli, shared):
    cli("ingest", shared / "histories/gpt-checkup/results.csv.gz")
    july_alarm, captcha_alarm, o1_alarm = cli("drift", "--format", "json").json["alarms"]
    assert "2024-07-08" == july_alarm["onset_run_id"] <= july_alarm["run_id"] <= "2024-07-15"
    assert july_alarm["changed"] == {"model": ["gpt-4-vision-preview", "gpt-4o"]}
    assert (july_alarm["before"], july_alarm["after"]) == pytest.approx((0.532, 0.434), abs=0.03)
    assert {item["item_id"] for item in captcha_alarm["items"]} == {"easy_captcha", "easy_captcha_persuade"}
    assert o1_alarm["onset_run_id"] == "2025-02-12"


def test_demo_alarms_match_the_injected_events(demo_directory):
    store = evaldash.open_store(demo_directory / ".evaldash")
    rag, safety = (evaldash.drift(store, suite=name) for name in (events.RAG_SUITE, events.SAFETY_SUITE))
    by_onset = {alarm.onset_run_id: alarm for alarm in rag.alarms}
    assert by_onset[events.OUTAGE_RUN].outage_reason
    assert by_onset[events.OUTAGE_RUN].state == "recovered"
    assert by_onset[events.INCIDENT_RUN].bucket == events.INCIDENT_BUCKET
    assert not {events.GRADER_CHANGE_RUN, events.ITEMS_ADDED_RUN} & set(by_onset)
    assert events.DRIFT_BUCKET in [trend.bucket for trend in rag.trends if trend.is_worse]
    assert [(alarm.bucket, alarm.run_id) for alarm in safety.open_alarms] == [
        (events.COLLAPSE_BUCKET, events.COLLAPSE_RUN)
    ]

    listed_ids = {item for alarm in rag.alarms for item in alarm.items.ids.to_pylist()}
    assert listed_ids.isdisjoint(rag.history.holdout_ids.to_pylist())
    assert np.isfinite(rag.holdout.gap).all()
