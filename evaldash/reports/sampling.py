"""The report and the CSV file of a sample."""

import pyarrow as pa

from evaldash.analysis.sampling import Sample
from evaldash.analysis.tables import to_rows
from evaldash.model import formatting
from evaldash.model.spreadsheet import encode_csv
from evaldash.reports.blocks import Block, Heading, Paragraph, Table


def encode_sample_csv(sample: Sample) -> bytes:
    """Return the items of `sample` in running order, with their buckets and weights."""
    return encode_csv(pa.table(sample.columns))


def build_sample_report(sample: Sample) -> list[Block]:
    """Return the blocks that `evaldash sample` prints."""
    is_subset = len(sample.indices) < len(sample.population)
    population = formatting.format_count(len(sample.population), "item")
    amount = f"{len(sample.indices):,} of {population}" if is_subset else f"All {population}"
    sentences = [f"Drawn from run {sample.run_id} with seed {sample.seed}."]
    if len(sample.buckets) > 1:
        sentences.append(f"It is stratified over {len(sample.buckets):,} buckets.")
    if sample.n_holdout:
        sentences.append(
            f"The locked holdout ({formatting.format_count(sample.n_holdout, 'item')}) is left out."
        )
    if is_subset:
        sentences.append(
            "Results are weighted back to the whole suite if they keep the sample_weight column, "
            "or are given to `gate` or `compare` with --sample."
        )
    rows = [
        [row["item_id"], row["bucket"] or "", f"{row['sample_weight']:.4g}"]
        for row in to_rows(sample.columns)
    ]
    return [
        Heading(f"{amount} of {sample.suite}, in running order", 1),
        Paragraph(" ".join(sentences)),
        Table(list(sample.columns), rows, align="llr"),
    ]
