"""This script is `flwr`, except that `flwr run --stream` ends with the run's own outcome.

Flower's command exits with 0 once it has printed the log, whatever became of the run.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

# The exit status for each of Flower's outcomes but `completed`.
EXIT_STATUSES = {"failed": 1, "stopped": 130}


def command(arguments: Sequence[str]) -> list[str]:
    """Return the command that runs this script. It takes the arguments of `flwr`."""
    return [sys.executable, "-P", __file__, *arguments]


def main() -> None:
    """Run `flwr` with the arguments in `sys.argv`."""
    from flwr.cli.app import app
    from flwr.cli.log import start_stream
    from flwr.cli.utils import flwr_cli_exc_handler
    from flwr.proto.control_pb2 import ListRunsRequest

    def stream_to_outcome(run_id: int, control: Any) -> None:
        start_stream(run_id, control)
        with flwr_cli_exc_handler():
            runs = control.ListRuns(ListRunsRequest(run_id=run_id)).run_dict
        outcome = runs[run_id].status.sub_status  # none if Ctrl-C has ended only the stream
        if outcome in EXIT_STATUSES:
            print(f"faircfl: run {run_id} {outcome}", file=sys.stderr)
            sys.exit(EXIT_STATUSES[outcome])

    flwr_run: Any = import_module("flwr.cli.run.run")
    flwr_run.start_stream = stream_to_outcome
    app()


if __name__ == "__main__":
    sys.argv[0] = "flwr"
    main()
