"""setuptools' build backend, with nvcc as a requirement where the machine needs one."""

import runpy
from pathlib import Path
from typing import Any

from setuptools.build_meta import *  # noqa: F403


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return runpy.run_path(str(Path(__file__).with_name("nvcc.py")))["build_requirements"]()


get_requires_for_build_editable = get_requires_for_build_wheel
