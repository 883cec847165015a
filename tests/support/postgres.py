"""A real Postgres server of one's own, in a temporary folder."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.waiting import eventually, free_port, listens, program

# Postgres refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("pg_ctl")
    assert found, "Postgres is not installed: on Debian, `apt-get install postgresql`"
    return Path(found).parent


class Postgres:
    """`settings` are the server's own, such as `fsync="off"`."""

    def __init__(self, password=None, **settings):
        self.port = free_port()
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self._login = f"bumpless:{password}" if password else "bumpless"
        self.folder = Path(tempfile.mkdtemp(prefix="bumpless-postgres-"))
        if OWNER:
            shutil.chown(self.folder, OWNER)
        access = ["--auth=trust"]
        if password:
            (self.folder / "password").write_text(password)
            access = ["--auth=scram-sha-256", "--pwfile=password"]
        self._run("initdb", "--username=bumpless", *access, "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    def start(self):
        options = " ".join(f"-c {name}='{value}'" for name, value in self._settings.items())
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self.folder / "log")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def remove(self):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def new_database(self, options=""):
        """Its URL."""
        name = f"test_{secrets.token_hex(4)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def url(self, name):
        return f"postgresql://{self._login}@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def pooler(self, *users):
        """PgBouncer in transaction mode, in front of this server. Gives its port."""
        port = free_port()
        (self.folder / "users").write_text("".join(f'"{user}" ""\n' for user in users))
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        command = [program("pgbouncer"), "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, user=OWNER, cwd=self.folder) as process:
            try:
                eventually(lambda: listens(port))
                yield port
            finally:
                process.kill()

    def _run(self, name, *arguments):
        command = [programs() / name, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, user=OWNER, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def query(url, sql, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None
