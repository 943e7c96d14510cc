"""`faircfl site` is for the engineer of a real site. Each action is a module of `faircfl.site`."""

import argparse
from importlib import import_module

ACTIONS = {
    "check": "test the site's data against its schema, and show what would be sent",
    "log": "show what the site has sent and refused",
    "report": "write a page on how the models serve this site",
    "leave": "withdraw the site from its runs, and show the server's receipt",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"  {name:8}{summary}" for name, summary in ACTIONS.items())
    parser.add_argument("action", choices=ACTIONS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see `ACTION --help`")


def main(args: argparse.Namespace) -> int:
    action = import_module(f"faircfl.site.{args.action}")
    parser = argparse.ArgumentParser(
        f"faircfl site {args.action}", description=ACTIONS[args.action]
    )
    action.add_arguments(parser)
    return int(action.main(parser.parse_intermixed_args(args.arguments)))
