"""The content of each page, in one package per page."""
