"""The layout of the Import page: the upload, a dry run with its questions, and the import."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from evaldash.api.ingest import ImportQuestion, IngestReport
from evaldash.dashboard.components import access, pickers, url
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.components.text import escape_markdown, escape_multiline_text, show_blocks
from evaldash.dashboard.views.import_runs import option_form
from evaldash.dashboard.views.import_runs.uploads import ImportCommand, Uploads, import_uploads
from evaldash.errors import format_name_list
from evaldash.model.formatting import format_count
from evaldash.questions import AmbiguousInputError, Choice, format_flags, merge_arguments
from evaldash.reports.blocks import Heading
from evaldash.reports.ingest import build_ingest_report

type _DryRun = tuple[ImportCommand, IngestReport]  # the report has only the failures that remain

_FORMATS_CAPTION = (
    "A table with an item id and a score (CSV, Excel, JSON, JSON Lines, Parquet), or the files of an eval "
    "harness or a benchmark, such as Inspect, promptfoo, lm-evaluation-harness, JUnit XML or Harbor."
)
_IMPORT_COUNT_KEY = "import-count"  # part of the uploader's key, so that an import clears it
_REPORTS_KEY = "import-reports"


def show_import_page() -> None:
    """Show the Import page."""
    if not get_result_cache().catalog.suites:
        st.header("No runs yet", anchor=False)
    if read_only_reason := access.get_read_only_reason():
        st.info(read_only_reason)
        return
    uploads = _ask_for_uploads()
    if uploads.files:
        _show_import_form(uploads)
    else:
        _show_last_import()
        _show_instructions()


def _ask_for_uploads() -> Uploads:
    is_directory = st.toggle("Upload a directory", key="import-directory")
    files = st.file_uploader(
        "Drop results files here. Nothing is stored until you press Import.",
        accept_multiple_files="directory" if is_directory else True,
        key=f"import-files-{is_directory}-{st.session_state.get(_IMPORT_COUNT_KEY, 0)}",
    )
    return Uploads.from_files(files or [], is_directory=is_directory)


def _show_last_import() -> None:
    reports: Sequence[IngestReport] = st.session_state.get(_REPORTS_KEY, ())
    if not reports:
        return
    with st.container(border=True):
        for report in reports:
            _show_report(report)
        with st.container(horizontal=True):
            url.show_link("overview", "Open the overview", icon=":material/arrow_forward:")
            for name in dict.fromkeys(suite.name for report in reports for suite in report.suites):
                url.show_link(
                    "compare", f"Compare runs of {name}", icon=":material/arrow_forward:", suite=name
                )


def _show_instructions() -> None:
    cache = get_result_cache()
    st.caption(_FORMATS_CAPTION)
    if cache.server_config.kind == "store":
        st.caption(f"Runs are kept in {escape_markdown(cache.store.location)}. To import in a CI job:")
        st.code("evaldash ingest results/", language=None, width=360)
    if not cache.catalog.suites:
        st.caption("To look around first, `evaldash demo` opens a made-up history.")


def _show_import_form(uploads: Uploads) -> None:
    toolbar = pickers.create_toolbar()
    with toolbar:
        arguments = option_form.ask_options()
    with st.container(border=True):
        st.markdown(f"**{escape_markdown(format_name_list(uploads.files, 4))}**")
        if table_file := option_form.find_first_table(uploads, arguments):
            report_area, mapping_area = st.columns([2, 3], gap="medium")
            with mapping_area:
                arguments["map"] = option_form.ask_column_mapping(table_file, arguments)
        else:
            report_area = st.container()
        with report_area:
            dry_runs = _show_dry_runs(uploads, ImportCommand(arguments=arguments))

    writes = [write for _, report in dry_runs for file in report.files for write in file.runs]
    new_run_count = sum(write.outcome != "unchanged" for write in writes)
    failure_count = sum(len(report.failures) for _, report in dry_runs)
    label = f"Import {format_count(new_run_count, 'run')}" if new_run_count else "Nothing to import"
    is_pressed = toolbar.button(label, type="primary", disabled=not new_run_count, key="import")
    if new_run_count and failure_count:
        toolbar.caption(f"This leaves out {format_count(failure_count, 'file')} that could not be read.")
    if is_pressed:
        _import_and_restart(uploads, dry_runs)


def _show_dry_runs(uploads: Uploads, command: ImportCommand) -> list[_DryRun]:
    """Show the dry run of `command`, and of one more command for each question that the user answers."""
    cache = get_result_cache()
    report = cache.get_or_compute(
        ("import", uploads.cache_key, repr(command)),
        lambda: import_uploads(cache.store, uploads, command, dry_run=True),
    )
    _show_report(report)

    failures = [error for error in report.failures if not isinstance(error, AmbiguousInputError)]
    later_dry_runs = []
    for question in report.questions:
        choice = _ask_question(
            question, widget_key=f"import-answer-{uploads.cache_key}-{command}-{question.sources}"
        )
        if choice is None:
            failures += [question.error] * len(question.sources)
            continue
        is_one_run = "run_id" in command.arguments
        answered_command = ImportCommand(
            arguments=merge_arguments(command.arguments, choice.arguments),
            paths=command.paths if is_one_run else question.sources,
        )
        if answered_command.arguments == command.arguments:  # an option of the form overrides this answer
            failures.append(question.error)
            continue
        later_dry_runs += _show_dry_runs(uploads, answered_command)
    return [(command, replace(report, failures=failures)), *later_dry_runs]


def _ask_question(question: ImportQuestion, widget_key: str) -> Choice | None:
    choices = question.error.choices
    index = st.radio(
        escape_markdown(question.error.question),
        range(len(choices)),
        index=None,
        format_func=lambda index: escape_markdown(choices[index].description),
        captions=[escape_markdown(shlex.join(format_flags(choice.arguments))) for choice in choices],
        key=widget_key,
    )
    return None if index is None else choices[index]


def _import_and_restart(uploads: Uploads, dry_runs: Sequence[_DryRun]) -> None:
    workspace = get_result_cache().store
    with st.spinner("Importing"):
        st.session_state[_REPORTS_KEY] = [
            import_uploads(workspace, uploads, command, dry_run=False)
            for command, report in dry_runs
            if report.files
        ]
    st.session_state[_IMPORT_COUNT_KEY] = st.session_state.get(_IMPORT_COUNT_KEY, 0) + 1
    st.rerun()


def _show_report(report: IngestReport) -> None:
    """Show `report`, except for its questions."""
    failures = [error for error in report.failures if not isinstance(error, AmbiguousInputError)]
    for error in failures:
        st.error(escape_multiline_text(str(error)), icon=":material/error:")
    blocks = build_ingest_report(replace(report, failures=failures))
    show_blocks([Heading(block.text, 4) if isinstance(block, Heading) else block for block in blocks])
