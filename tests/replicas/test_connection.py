"""Valkey as it is run in service: with TLS, under an ACL, and through a switchover."""

import asyncio
import subprocess
from contextlib import ExitStack, suppress

import pytest
import trustme

from bumpless.app.replicas.connection import ValkeyConnection
from bumpless.errors import UnavailableError
from tests.support.relay import Relay
from tests.support.replicas import Valkey
from tests.support.waiting import eventually, free_port, listens, program


def with_connection(url, use):
    async def run():
        connection = ValkeyConnection(url, "postgresql:///bumpless", "replica")
        try:
            return await use(connection)
        finally:
            await connection.client.aclose()

    return asyncio.run(run())


async def claim(connection):
    await connection.run("claim", "batch", 1, "plant:device")
    return connection.epoch


def test_a_certificate_for_another_host_is_refused(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --dir {tmp_path}".split()
    command = [program("valkey-server", "redis-server"), *options, "--tls-cert-file", pem, "--tls-key-file", pem]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: listens(port))
            assert with_connection(f"valkeys://localhost:{port}?ssl_ca_certs={tmp_path / 'ca'}", claim)
            with pytest.raises(UnavailableError, match="mismatch"):
                with_connection(f"valkeys://127.0.0.1:{port}?ssl_ca_certs={tmp_path / 'ca'}", claim)
        finally:
            server.kill()


def test_a_return_to_an_older_state_is_noticed_by_a_user_who_may_not_ask_for_info(tmp_path):
    async def use(connection):
        first = await claim(connection)
        valkey.client.save()
        assert await claim(connection) == first
        valkey.kill()
        valkey.start()
        restrict()
        with suppress(UnavailableError):
            await claim(connection)
        assert await claim(connection) != first

    def restrict():
        valkey.client.execute_command("ACL", "SETUSER", "plain", "on", ">word", "~bumpless:*", "+@all", "-@dangerous")

    with Valkey(tmp_path) as valkey:
        restrict()
        with_connection(f"valkey://plain:word@127.0.0.1:{valkey.port}", use)


def test_after_a_switchover_it_leaves_the_old_primary(tmp_path):
    async def use(connection):
        await asyncio.gather(*(claim(connection) for _ in range(3)))
        old.client.replicaof("127.0.0.1", new.port)
        name._to_port = new.port
        with pytest.raises(UnavailableError, match="read only"):
            await claim(connection)
        await asyncio.gather(*(claim(connection) for _ in range(3)))
        assert new.client.keys("*:epoch")

    with ExitStack() as stack:
        old, new = (stack.enter_context(Valkey(tmp_path)) for _ in range(2))
        name = stack.enter_context(Relay(old.port))
        with_connection(f"valkey://127.0.0.1:{name.port}", use)
