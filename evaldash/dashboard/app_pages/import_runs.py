"""The Import page: upload files, see how they are read, answer any questions, and store them."""

from evaldash.dashboard.views.import_runs.layout import show_import_page

show_import_page()
