"""A real Valkey server and a real nginx, for replicas."""

import re
import subprocess
from pathlib import Path

import valkey

from tests.support.waiting import eventually, free_port, listens, program

NGINX_CONFIG = Path(__file__).parents[2] / "deploy/replicas/nginx.conf"


class Valkey:
    """It writes to disk only on `client.save()`, and a start reads that back."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"valkey://127.0.0.1:{self.port}"
        self.client = valkey.Valkey(host="127.0.0.1", port=self.port)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self.folder]
        self.process = subprocess.Popen([program("valkey-server", "redis-server"), *options], stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self.port))

    def kill(self):
        self.client.connection_pool.disconnect()
        self.process.kill()
        self.process.wait()


def nginx_resolves():
    """Whether it knows `resolve`, as the image's does. Debian 12's is too old."""
    version = subprocess.run([program("nginx"), "-v"], capture_output=True, text=True).stderr
    return tuple(map(int, re.search(r"/(\d+)\.(\d+)\.(\d+)", version).groups())) >= (1, 27, 3)


class Nginx:
    """With the shipped configuration, but for the addresses and where it writes. `name_server` is a local port."""

    def __init__(self, folder, ports, name_server=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        text = re.sub(r"(replica-(\d)):8000", lambda at: f"{at[1]}:{ports[int(at[2]) - 1]}", NGINX_CONFIG.read_text())
        if name_server:
            text = text.replace("127.0.0.11", f"127.0.0.1:{name_server}")
        else:
            text = re.sub(r"replica-\d(:\d+) resolve", r"127.0.0.1\1", text)
        paths = " ".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        text = text.replace("listen 8000", f"listen 127.0.0.1:{self.port}").replace("http {", f"http {{ {paths}")
        (folder / "nginx.conf").write_text(f"daemon off; master_process off; pid nginx.pid;\n{text}")
        self.process = subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"])
        eventually(lambda: listens(self.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
