"""Progress and the closing table, on a terminal or in a log."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from faircfl.core.output import escape_what_output_lacks
from fairness.wording import printable
from server_app.results.closing_table import scorecard
from server_app.results.figures import Results
from strategies.round import RoundRecord

LOGGED_LINES = 20


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


class Display:
    """A bar on a terminal; elsewhere a line for every twentieth of the run."""

    def __init__(self, rounds: int, quiet: bool = False) -> None:
        if not quiet:
            escape_what_output_lacks()
        self._console = Console(
            quiet=quiet, highlight=False, markup=False, emoji=False, soft_wrap=True
        )
        self._rounds, self._seconds, self._timed = rounds, 0.0, 0
        self._started, self.quiet = time.monotonic(), quiet
        self._bar = Progress(
            TextColumn("round"),
            MofNCompleteColumn(),
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=self._console,
        )
        self._task = self._bar.add_task("", total=rounds)

    def open_end(self) -> None:
        """From now on there is no last round to count towards, and each gets a line."""
        self._rounds = 0

    def tell(self, news: str) -> None:
        self._console.print("\n".join(map(printable, news.split("\n"))))

    def round(self, record: RoundRecord) -> None:
        for failure in record.failures:
            self.tell("round {}: {client} ({stage}): {cause}".format(record.round, **failure))
        if record.skipped:
            self.tell(f"round {record.round} was skipped: too few usable updates")
        rho = "ρ" if self._console.encoding.startswith("utf") else "rho"
        figures = (
            f"pooled accuracy {_figure(record.accuracy)}  "
            f"{rho} DAF {_figure(record.daf)}  {rho} DFF {_figure(record.dff)}"
        )
        self._seconds, self._timed = self._seconds + record.seconds["total"], self._timed + 1
        if not self._rounds:
            self.tell(f"round {record.round}  {figures}")
            if record.model:
                self.tell(f"round {record.round} left model {record.model}")
        elif self._console.is_terminal and not self._console.quiet:
            self._bar.update(self._task, completed=record.round, description=figures)
            self._bar.start()
        elif record.round % max(1, self._rounds // LOGGED_LINES) == 0:
            left = (self._rounds - record.round) * self._seconds / self._timed
            self.tell(f"round {record.round}/{self._rounds}  {figures}  {left:.0f} s left")

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def closing_table(self, kind: str, results: Results) -> None:
        self.close()
        self.tell(f"{kind}-incremental, {time.monotonic() - self._started:.0f} seconds\n")
        for part in scorecard(results):
            self._console.print(part, soft_wrap=False)
