"""A progress bar on standard error, which appears only if the work takes longer than `DELAY_SECONDS`
seconds."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from evaldash.model.formatting import truncate_middle
from evaldash.reports.escaping import escape_for_terminal

DELAY_SECONDS = 1.0
REFRESH_INTERVAL_SECONDS = 0.2
MAX_NAME_LENGTH = 40
BAR_FORMAT = "{percentage:3.0f}%|{bar:25}| {elapsed} {desc}"


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield a callback that takes the completed fraction and the current input's name.

    The bar is drawn only on a terminal, and by a separate thread, so that the elapsed time advances while
    one large file is read.
    """
    progress = (0.0, "")
    finished = threading.Event()

    def report_progress(fraction: float, name: str) -> None:
        nonlocal progress
        progress = (fraction, name)

    def draw_until_finished() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        tqdm.set_lock(threading.RLock())  # the default lock is a semaphore, which `os._exit` would leak
        with tqdm(total=1.0, bar_format=BAR_FORMAT, leave=False, disable=None) as bar:
            while not finished.is_set():
                bar.n, name = progress
                bar.set_description_str(truncate_middle(escape_for_terminal(name), MAX_NAME_LENGTH))
                finished.wait(REFRESH_INTERVAL_SECONDS)

    thread = threading.Thread(target=draw_until_finished, daemon=True)
    thread.start()
    try:
        yield report_progress
    finally:
        finished.set()
        thread.join()
