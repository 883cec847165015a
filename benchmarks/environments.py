"""Each peer lives in a virtual environment of its own."""

import subprocess
import venv
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")


def peer_environment(name, *packages):
    """The environment's `bin` folder. It is made at the first use."""
    folder = FOLDER / name
    installed = folder / "installed"
    if not installed.exists() or installed.read_text().split() != list(packages):
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        installed.write_text("\n".join(packages))
    return folder / "bin"
