"""The command line. Each module here adds its commands to `main`.

Commands import what they need when they run, so that `--help` is quick and serving never loads torch.
"""

import importlib
import pkgutil

from bumpless.cli.root import main

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

__all__ = ["main"]
