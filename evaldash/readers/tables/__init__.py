"""Read runs from generic tables: CSV, JSON, JSON Lines, Parquet, Excel and data frames.

1. `containers` detects the file format, whose reader returns a `RawTable`.
2. `table` loads its batches into a `LoadedTable` of dictionary-encoded columns.
3. `mapping_inference` and `score_columns` build the `ColumnMapping` from columns to fields.
4. `cleaning` and `totals` drop the rows that are not results. `derived_scores` compares two columns.
5. `fields` and `statuses` parse the mapped columns.
6. `grouping` partitions the rows into runs, and `runs` and `metrics` build an `UnvalidatedRun` for each.
"""
