"""Prints the build's configuration. With `build`, only makes sure that the binding is compiled."""

import argparse

from . import build_config

parser = argparse.ArgumentParser(prog="python -m torch_multinomial", description=__doc__)
parser.add_argument("command", nargs="?", choices=["build"])
# Importing the package has compiled what was missing.
if parser.parse_args().command == "build":
    print(build_config()["library"])
else:
    for name, value in build_config().items():
        print(f"{name}: {value}")
