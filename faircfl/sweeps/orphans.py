"""This module ends a sweep's workers when the sweep is killed, which joblib does not do."""

import os
import threading
import time

import psutil

POLL_SECONDS = 0.5


def joblib_overrides() -> list[str]:
    """Return the launcher's overrides by which each worker begins with `end_with` this process."""
    function = f"{{_target_:hydra.utils.get_method,path:{__name__}.{end_with.__name__}}}"
    return [
        f"+hydra.launcher.initializer={function}",
        f"+hydra.launcher.initargs=[{os.getpid()}]",
    ]


def end_with(process_id: int) -> None:
    """End this process as soon as another has ended, whether this one is working or idle."""

    def watch() -> None:
        try:
            process = psutil.Process(process_id)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)  # a run resumes from its last whole round, as after any kill

    threading.Thread(target=watch, name="end with the sweep", daemon=True).start()
