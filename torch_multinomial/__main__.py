"""Prints the build's configuration."""

from . import build_config

for name, value in build_config().items():
    print(f"{name}: {value}")
