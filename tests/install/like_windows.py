"""Runs `bumpless` commands, given as JSON, without what Windows lacks. Only our own modules lose it."""

import builtins
import json
import os
import signal
import sys
import types
import warnings

POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "uvloop"}
POSIX_NAMES = {
    os: ("nice", "fork", "getuid", "killpg", "setsid", "symlink", "sched_getaffinity", "sched_setscheduler", "pread"),
    signal: ("SIGHUP", "SIGKILL", "SIGALRM", "SIGUSR1", "SIGPIPE", "alarm", "setitimer"),
}
real_import = builtins.__import__


def reduced(module):
    copy = types.ModuleType(module.__name__)
    vars(copy).update({name: value for name, value in vars(module).items() if name not in POSIX_NAMES[module]})
    return copy


def import_as_on_windows(name, globals=None, *arguments, **options):
    is_ours = (globals or {}).get("__name__", "").startswith("bumpless")
    if is_ours and name in POSIX_MODULES:
        raise ModuleNotFoundError(name)
    module = real_import(name, globals, *arguments, **options)
    return reduced(module) if is_ours and module in POSIX_NAMES else module


builtins.__import__ = import_as_on_windows
warnings.filterwarnings("error", category=EncodingWarning, module="bumpless")
sys.stdout.reconfigure(encoding="cp1252", newline="\r\n")

if __name__ == "__main__":
    from bumpless.cli import main

    for command in json.loads(sys.argv[1]):
        assert not main(command, standalone_mode=False), command
