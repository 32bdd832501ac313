"""The table column for scores in display units."""

from typing import Any

import streamlit as st

from evaldash.model.formatting import get_unit_affixes
from evaldash.model.metric import Metric


def build_score_column(metric: Metric, **options: Any) -> Any:
    """Return the configuration of a column of values from `charts.units.to_display_units`."""
    prefix, suffix = get_unit_affixes(metric)
    # Streamlit's own percent format truncates instead of rounding.
    number_format = "%.1f%%" if metric.is_rate else f"{prefix}%.4g{suffix}"
    return st.column_config.NumberColumn(format=number_format, **options)
