"""Runs the `evaldash` command with a page that offers two large CSV files, which differ in one cell."""

import streamlit as st

from evaldash import cli
from evaldash.dashboard import shell

ROW_COUNT = 200_000
DIFFERING_ROW_INDEX = ROW_COUNT // 4  # outside the head, middle and tail that Streamlit hashes


def build_csv(score):
    """Return a 2 MB table in which only the row at `DIFFERING_ROW_INDEX` depends on `score`."""
    rows = [f"q{index:06},1\n" for index in range(ROW_COUNT)]
    rows[DIFFERING_ROW_INDEX] = f"q{DIFFERING_ROW_INDEX:06},{score}\n"
    return "".join(rows)


def render_downloads(*args):
    for score in (0, 1):
        st.download_button(f"Immediate {score}", build_csv(score), "items.csv", on_click="ignore")
        st.download_button(
            f"Deferred {score}", lambda score=score: build_csv(score), "items.csv", on_click="ignore"
        )


if __name__ == "__main__":
    shell.render_app = render_downloads
    cli.run()
