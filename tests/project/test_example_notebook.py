"""The manual's example notebook runs in a Jupyter kernel."""

import re

import nbformat
from nbclient import NotebookClient

from tests.project.manual import ROOT

TIMEOUT_SECONDS = 300


def test_example_notebook_displays_reports_and_figures(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "examples" / "rank-and-audit.ipynb", as_version=4)
    NotebookClient(notebook, timeout=TIMEOUT_SECONDS, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    reports = [output for output in outputs if "evaldash-report" in output.get("text/html", "")]
    class_names = [re.match(r"<(\w+):", report["text/plain"])[1] for report in reports]
    assert class_names == ["IngestReport", "Ranking", "GraderAudit", "Comparison"]
    assert "medium is the cheapest" in reports[1]["text/plain"]
    assert "mostly the grader" in reports[3]["text/html"]
    assert sum("application/vnd.plotly.v1+json" in output for output in outputs) == 2
    assert not list(tmp_path.iterdir())
