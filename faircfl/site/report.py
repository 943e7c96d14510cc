"""`faircfl site report` writes one page on how the federation's models serve this site."""

import argparse
import sys
from pathlib import Path

from client_app.site.folder import run_ids
from continual.data.names import printable
from faircfl.core.errors import UserError
from faircfl.site.flags import add_site_folder, chosen_run, existing_site_folder

FILE = "report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_site_folder(parser)
    parser.add_argument(
        "--run", metavar="ID", help="the run (default: the one that last sent a model)"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help=f"the page to write (default: SITE/{FILE})"
    )


def main(args: argparse.Namespace) -> int:
    # These load torch, which `--help` does without.
    from faircfl.inference.finished import FinishedRun
    from faircfl.inference.site_origin import SiteOrigin, is_at_site
    from faircfl.outputs.earlier import require_replaceable
    from faircfl.outputs.places import output_path, require_outside_data
    from faircfl.outputs.replacing import write_file
    from faircfl.site.comparison import compare
    from faircfl.site.report_page import MARK, site_page
    from faircfl.site.verdict import verdict

    site = existing_site_folder(args)
    folder = site / chosen_run(args.run, run_ids(site)) if args.run else site
    if not is_at_site(folder):
        raise UserError(f"the site in {site} has taken part in no run, so it has no model yet")
    if args.output and args.output.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"--output is a web page. Give a name that ends in .html, not {args.output}"
        )
    run = FinishedRun(folder)
    assert isinstance(run.origin, SiteOrigin)
    output = output_path(args.output or site / FILE)
    require_outside_data(output, run.config)
    require_replaceable(output, "report of a site", lambda start: MARK in start)
    for note in run.origin.notes:
        print(printable(str(note)), file=sys.stderr)

    periods = run.origin.periods
    print("Scoring the models, and training on this site's rows alone.", file=sys.stderr)
    comparison = compare(run, periods)
    write_file(output, site_page(run, periods, comparison).encode(errors="replace"))
    for line in (" ".join(verdict(comparison)), *comparison.caveats, f"Wrote {output}"):
        print(printable(line))
    return 0
