"""A benchmark's command line, with its docstring as the help."""

import argparse
import sys


def parser_for(docstring: str) -> argparse.ArgumentParser:
    module = sys.modules["__main__"].__spec__.name.removesuffix(".__main__")
    return argparse.ArgumentParser(
        f"python -m {module}", description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )
