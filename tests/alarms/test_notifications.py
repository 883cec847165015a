"""What reaches a webhook, a chat and a mailbox, all of them stand-ins on loopback."""

import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest

from bumpless.app.notify.watch import inert
from tests.support.plants import oven
from tests.support.receivers import Mailbox, Webhook, receiving
from tests.support.server import run_bumpless
from tests.support.waiting import eventually
from tests.support.watched import CHILLY, SCORCHING, WATCHED, WELL, Oven, flood

EVERY_S = 0.5
SLOW_TO_EXPIRE = WATCHED.replace("period_s: 10", "period_s: 10\nvalid_for_s: 600")
LOUD = "@everyone <!channel> <b>hot</b> [here](http://x.invalid) *now* `id`"


@pytest.fixture(scope="module")
def to():
    with ExitStack() as stack:
        webhook, chat, mail = (stack.enter_context(receiving(each)) for each in (Webhook, Webhook, Mailbox))
        urls = [
            f"json://{webhook.address}/the-secret-path",
            f"mmost://{chat.address}/3ccdd113474722377935511fc85d3dd4",
            f"mailto://{mail.address}?from=plant@example.com&to=shift@example.com",
        ]
        yield SimpleNamespace(webhook=webhook, chat=chat, mail=mail, urls=" ".join(urls))


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory, to):
    folder = oven(tmp_path_factory.mktemp("oven"), SLOW_TO_EXPIRE)
    server = serve_for_module(folder, "--caller-clock", "--notify-every-s", EVERY_S, BUMPLESS_NOTIFY_URLS=to.urls)
    server.promote("oven-v1")
    return server


def about(receiver, words):
    texts = [each.get("message") or each["text"] for each in receiver.received]
    return [text for text in texts if words in text]


def test_an_alarm_reaches_all_three_and_a_devices_name_stays_text(server, to):
    Oven(server, LOUD).run(SCORCHING)
    texts = [eventually(lambda each=each: about(each, "everyone"), 90)[0] for each in (to.webhook, to.chat)]
    (mail,) = eventually(lambda: to.mail.received)
    assert (mail["Subject"], mail["To"]) == ("Bumpless: oven", "shift@example.com")
    for text in (*texts, mail.get_body(["plain"]).get_content()):
        assert "oven: alarm scorching (the safe action takes over): " in text
        assert not set(text) & set("@<>[]*`")
        assert "://" not in text
    assert "<b>" not in mail.get_body(["html", "plain"]).get_content()


@pytest.mark.parametrize("text", ["ahu_1", "Halle 3/Süd: 12:30, +2.5 (50%)", "炉-7"])
def test_ordinary_names_are_left_as_they_are(text):
    assert inert(text) == text


def test_a_rollback_is_told_with_its_reason_on_one_line(server, to):
    server.promote("oven-v2", percent=5)
    server.post("/policies/oven-v2/rollback", {"reason": "hunting\r\nBcc: x@example.com"})
    (text,) = eventually(lambda: about(to.webhook, "rolled back"))
    assert "oven-v2, by environment (hunting  Bcc: x" in text


def test_a_handover_is_told_once_it_has_lasted(server, to):
    brief, lasting = Oven(server), Oven(server)
    brief.run([None, 50], 3), brief.run(WELL, 3)
    eventually(lambda: lasting.run([None, 50]) and about(to.webhook, "stood aside"))
    (text,) = about(to.webhook, "stood aside")
    assert f"for over 2 min: {lasting.name} (missing temperature" in text


def test_a_flood_is_one_short_message_and_a_restart_repeats_nothing(server, to):
    flood(server, 2000, CHILLY)
    (text,) = eventually(lambda: about(to.webhook, "flood-"))
    assert text.endswith("and 1992 more")
    eventually(lambda: about(to.chat, "flood-") and "flood-" in str(to.mail.received[-1].get_body().get_content()))
    to.webhook.received.clear()
    server.restart()
    Oven(server, "afterwards").run(CHILLY)
    eventually(lambda: about(to.webhook, "afterwards"), 90)
    assert about(to.webhook, "") == ["oven: alarm chilly: afterwards"]


def test_a_trickle_is_told_ever_less_often(server, to):
    started = time.monotonic()
    while time.monotonic() - started < 14 * EVERY_S:
        Oven(server, f"trickle-{time.monotonic()}").run(SCORCHING)
        time.sleep(0.1)
    assert 1 <= len(about(to.webhook, "trickle-")) <= 4


def test_an_address_that_hangs_and_fails_delays_nothing_and_gets_its_news_later(server, to):
    to.webhook.open.clear()
    (server.policies / "plant.yaml").write_text(SLOW_TO_EXPIRE + "colour: red\n")
    eventually(lambda: about(to.chat, "colour"))
    assert Oven(server).run(WELL)["source"] == "policy"

    to.webhook.status = 500
    to.webhook.open.set()
    assert "address 1 " in eventually(lambda: server.get("/plants")["problems"].get("notifications"))
    to.webhook.status = 200
    eventually(lambda: about(to.webhook, "colour") and "notifications" not in server.get("/plants")["problems"])
    assert len(about(to.chat, "colour")) == 1
    assert "the-secret-path" not in server.log


def test_the_sending_process_ends_when_all_is_quiet(server):
    def has_ended():
        with suppress(psutil.NoSuchProcess):  # it ended during the look
            return all("notifying" not in each.cmdline() for each in psutil.Process(server.process.pid).children())

    eventually(has_ended)


def test_a_silent_device_is_told_and_a_mistyped_address_shows_at_the_start(serve, tmp_path):
    with receiving(Webhook) as webhook:
        quick = oven(tmp_path / "oven", WATCHED.replace("period_s: 10", "period_s: 0.1"))
        server = serve(
            quick, "--notify-every-s", EVERY_S, BUMPLESS_NOTIFY_URLS=f"jsno://secret json://{webhook.address}"
        )
        assert "not a URL" in eventually(lambda: server.get("/plants")["problems"].get("notifications"), 90)
        server.act("gone", WELL)
        assert "oven: silent for over 0.8 s: gone" in eventually(lambda: about(webhook, "silent"), 90)[0]


def test_a_test_message_is_sent_by_command(to):
    result = run_bumpless("notify", BUMPLESS_NOTIFY_URLS=f"json://{to.webhook.address} nothing")
    assert (result.returncode, result.stdout.splitlines()[0]) == (1, "Address 1: sent")
    assert about(to.webhook, "Notifications reach this address.")
