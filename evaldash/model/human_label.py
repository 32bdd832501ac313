"""A person's score for one output."""

from datetime import datetime

from msgspec import Struct


class HumanLabel(Struct, frozen=True, kw_only=True):
    """One label. The field names are also the keys of its stored record.

    Attributes:
        item_id: The item.
        output_hash: A hash of the output that the person read. The label applies wherever the item has it.
        metric: The metric whose scale `score` is on.
        score: The person's score. None withdraws the earlier labels of this output.
        is_random: Whether the item was sampled at random from the run.
        run_id: The run in which the output was read.
        run_hash: That run's content hash.
        run_item_count: That run's number of items.
        labelled_by: The person, if known.
        labelled_at: When the label was recorded.
    """

    item_id: str
    output_hash: str
    metric: str
    score: float | None
    is_random: bool
    run_id: str
    run_hash: str
    run_item_count: int
    labelled_by: str | None
    labelled_at: datetime
