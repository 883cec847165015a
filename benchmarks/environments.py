"""Each peer lives in a virtual environment of its own."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")


def peer_environment(name, *packages, python=sys.executable):
    """The environment's `bin` folder. It is made at the first use."""
    folder = FOLDER / name
    installed = folder / "installed"
    if not installed.exists() or installed.read_text().split() != list(packages):
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        installed.write_text("\n".join(packages))
    return folder / "bin"
