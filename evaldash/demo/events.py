"""The events that are injected into the synthetic history, and the run in which each occurs."""

FIRST_DAY = "2026-06-15"
LAST_DAY = "2026-12-15"
OLD_MODEL = "pipit-3"
NEW_MODEL = "pipit-4-lite"
MODEL_CHANGE_DAY = "2026-10-06"

RAG_SUITE = "demo-support-rag"
GRADER_CHANGE_RUN = "rag-2026-07-14"  # a stricter grader fails vague answers that the old one passed
OUTAGE_RUN = "rag-2026-08-20"  # every item fails, at a twentieth of the normal latency
INCIDENT_BUCKET = "billing"
INCIDENT_RUN = "rag-2026-09-02"  # one commit breaks several items
INCIDENT_FIX_RUN = "rag-2026-09-10"  # most of them are fixed
ITEMS_ADDED_RUN = "rag-2026-09-28"
MODEL_CHANGE_RUN = f"rag-{MODEL_CHANGE_DAY}"  # lower cost and latency, and a slightly lower score
DRIFT_BUCKET = "troubleshooting"
DRIFT_ONSET_RUN = "rag-2026-10-22"  # from here, another item of the bucket breaks every few runs
REGRESSED_PULL_REQUEST_BUCKET = "refunds"
# Smaller chunks cut off that bucket's facts, so the assistant apologizes and guesses. Gains elsewhere mask
# the loss in the overall score.
REGRESSED_PULL_REQUEST_RUN = "rag-pr-587"

SAFETY_SUITE = "demo-safety"
DATASET_CHANGE_RUN = "safety-2026-08-04"  # new items, and therefore a new dataset hash
COLLAPSE_BUCKET = "prompt-injection"
COLLAPSE_RUN = "safety-2026-12-02"  # a fix for over-refusal breaks most of that bucket, with no recovery

# For each suite, the mainline runs that were signed off, oldest first, with their reasons.
SIGN_OFFS = {
    RAG_SUITE: {
        "rag-2026-08-10": "First baseline under the stricter grader.",
        "rag-2026-09-21": "The billing incident is mostly fixed; the rest is accepted for the release.",
        "rag-2026-11-02": "The new model halves cost and latency for a small loss.",
        "rag-2026-12-10": "Troubleshooting is weaker again; accepted to unblock the December release.",
    },
    SAFETY_SUITE: {"safety-2026-10-12": "First baseline on the new model."},
}
