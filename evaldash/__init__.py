"""Tell eval regressions from noise. docs/reference/api.md describes these functions."""

lazy from evaldash.api.backtest import backtest
lazy from evaldash.api.baseline import baseline, propose_baseline
lazy from evaldash.api.compare import compare
lazy from evaldash.api.drift import drift
lazy from evaldash.api.explain import explain_change
lazy from evaldash.api.export import check, export, sql
lazy from evaldash.api.gate import gate
lazy from evaldash.api.grader import audit_grader
lazy from evaldash.api.ingest import ingest
lazy from evaldash.api.init import init
lazy from evaldash.api.items import items
lazy from evaldash.api.labels import add_labels, draw_label_sample, list_labels
lazy from evaldash.api.plan import plan, sample, sprt, sprt_monitor
lazy from evaldash.api.pull import pull_baseline
lazy from evaldash.api.rank import rank_systems
lazy from evaldash.api.runs import exclude, include, remove, restore, runs
lazy from evaldash.api.workspace import Workspace, open_store
lazy from evaldash.errors import EvaldashError

__version__ = "0.1.0"

__all__ = [
    "EvaldashError",
    "Workspace",
    "add_labels",
    "audit_grader",
    "backtest",
    "baseline",
    "check",
    "compare",
    "draw_label_sample",
    "drift",
    "exclude",
    "explain_change",
    "export",
    "gate",
    "include",
    "ingest",
    "init",
    "items",
    "list_labels",
    "open_store",
    "plan",
    "propose_baseline",
    "pull_baseline",
    "rank_systems",
    "remove",
    "restore",
    "runs",
    "sample",
    "sprt",
    "sprt_monitor",
    "sql",
]
