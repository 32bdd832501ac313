"""Items' inputs and outputs, as further columns of an item table."""

from collections.abc import Sequence

lazy import pandas as pd

from evaldash.analysis.attempts import read_attempts, select_representative_attempt
from evaldash.model.metric import Metric
from evaldash.model.run import Run

TEXT_NAMES = ("input", "expected", "output")

# Indexed by item id. A dataclass evaluates its annotations, so naming the class there would import pandas.
type ItemTexts = pd.DataFrame


def read_item_texts(run: Run, metric: Metric, item_ids: Sequence[str], *, worst: bool) -> ItemTexts:
    """Return the columns `TEXT_NAMES` of `item_ids` in `run`, indexed by item id.

    Args:
        run: The run. An item that it lacks or holds out has no texts.
        metric: The metric whose scores select one of an item's repeats.
        item_ids: The ids, without duplicates.
        worst: Whether to take the repeat with the worst score, or else the best.
    """
    attempts = [
        select_representative_attempt(metric, repeats, worst=worst)
        for repeats in read_attempts(run, metric.name, item_ids).values()
    ]
    columns = {name: [attempt and getattr(attempt, name) for attempt in attempts] for name in TEXT_NAMES}
    return pd.DataFrame(columns, index=pd.Index(list(item_ids), dtype="str"), dtype="str")


def read_paired_texts(baseline: Run, candidate: Run, metric: Metric, item_ids: Sequence[str]) -> ItemTexts:
    """Return each item's input, expected answer and two outputs, indexed by item id.

    The outputs are of the baseline's best repeat and the candidate's worst. The other texts are the
    candidate's where it has them.
    """
    baseline_texts = read_item_texts(baseline, metric, item_ids, worst=False)
    candidate_texts = read_item_texts(candidate, metric, item_ids, worst=True)
    shared_texts = candidate_texts[["input", "expected"]].fillna(baseline_texts)
    return shared_texts.assign(
        baseline_output=baseline_texts["output"], candidate_output=candidate_texts["output"]
    )


def join_item_texts(table: pd.DataFrame, texts: ItemTexts | None) -> pd.DataFrame:
    """Return `table`, which has an `item_id` column, with the columns of `texts` if there are any."""
    return table if texts is None else table.astype({"item_id": "str"}).join(texts, on="item_id")
