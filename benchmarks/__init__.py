"""Run each from the repository's root, as `python -m benchmarks.NAME`."""

import argparse


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def run_parts(description, *parts):
    """Calls the functions that the command line names, or else all of them."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(named)}")
    for name in parser.parse_args().parts or named:
        if name not in named:
            parser.error(f"there is no part called {name}")
        named[name]()
