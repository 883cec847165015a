"""Each peer lives in a virtual environment of its own."""

import subprocess
import sys
import sysconfig
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")


def peer_environment(name, *packages, python=sys.executable, shares_ours=False):
    """The environment's `bin` folder. It is made at the first use.

    With `shares_ours` it also sees this interpreter's packages, the project among them, behind its own.
    """
    folder = FOLDER / name
    installed = folder / "installed"
    if not installed.exists() or installed.read_text().split() != list(packages):
        subprocess.run([python, "-m", "venv", folder], check=True)
        if shares_ours:
            [own] = folder.glob("lib/*/site-packages")
            (own / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        installed.write_text("\n".join(packages))
    return folder / "bin"
