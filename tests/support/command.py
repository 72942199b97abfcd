"""The installed `fedward` command."""

import subprocess
import sys
from pathlib import Path

FEDWARD = str(Path(sys.executable).with_name("fedward"))


def fedward(*arguments, timeout=240, **options):
    return subprocess.run([FEDWARD, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]
