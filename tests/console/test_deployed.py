"""The console as it is deployed: two replicas with TLS, on Postgres, which fails, as does a disk."""

import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from playwright.sync_api import expect

from tests.console.using import ask, card, drawn, listed, press, row_with
from tests.support.disks import full_disk
from tests.support.postgres import Postgres
from tests.support.ramp import Ramp, is_sharing, write_ramp
from tests.support.replicas import Valkey
from tests.support.server import Server
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("deployed"), trustme.CA()
    policies, issued = write_ramp(folder / "policies/ramp").parent, authority.issue_cert("127.0.0.1")
    (policies / "ramp/plant.yaml").write_text((policies / "ramp/plant.yaml").read_text() + "valid_for_s: 3600\n")
    issued.cert_chain_pems[0].write_to_path(folder / "cert")
    issued.private_key_pem.write_to_path(folder / "key")
    options = "--caller-clock", "--tls-cert", folder / "cert", "--tls-key", folder / "key"
    with ExitStack() as stack:
        postgres, valkey = stack.enter_context(Postgres(fsync="off")), stack.enter_context(Valkey(folder))
        shared = {"database_url": postgres.new_database(), "BUMPLESS_MEMORY_URL": valkey.url}
        replicas = [Server(policies, folder / f"data-{number}", *options, **shared) for number in range(2)]
        for replica in replicas:
            replica.verify = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
            replica.launch()
            stack.callback(replica.kill)
        first, second = (replica.ready() for replica in replicas)
        eventually(lambda: all(map(is_sharing, replicas)))
        first.promote("ramp-v1")
        device = Ramp("lift", first)
        device.climb(2)
        device.climb(2, through=second)
        yield SimpleNamespace(first=first, second=second, postgres=postgres, valkey=valkey)
        for replica in replicas:
            assert "Traceback" not in replica.log, replica.log


def test_each_replica_shows_what_the_other_decided_and_refuses_what_the_other_has_overtaken(two, visit):
    page = visit(two.first, "/console/device?plant=ramp&device=lift")
    expect(page.locator(".facts")).to_contain_text("height 4")
    page.wait_for_function("() => document.querySelector('.plot').data?.some((each) => each.y.join() === '1,2,3,4')")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

    dialog = ask(page, "Set device mode")
    two.second.set_mode("ramp", "stop", device="lift")
    press(dialog, "Set mode")
    expect(dialog).to_contain_text("changed meanwhile")
    press(dialog, "Cancel")
    press(ask(page, "Resume device"), "Resume")
    expect(page.get_by_role("status")).to_contain_text("now auto")
    eventually(lambda: two.second.get("/plants/ramp")["device_modes"] == {})

    for level in (None, 0, 0, 0, 0, 0):
        two.second.act("flaky", [level], plant="ramp")
    page.get_by_role("link", name="Devices", exact=True).click()
    expect(page.get_by_role("link", name="1 with a recent fault")).to_be_visible()
    expect(listed(page)).to_have_text(["flaky", "lift"])


def test_a_reviewer_can_explain_and_audit_what_the_other_replica_decided(two, visit):
    decision = Ramp("reviewed", two.second).climb(3)[-1]
    page = visit(two.first, "/console/decisions?device=reviewed")
    expect(page.locator("a[href*='decision?id=']")).to_have_count(3)
    page.locator(f"a[href*='{decision['id']}']").click()
    expect(row_with(card(page, "Apply the envelope"), "height").locator("td").last).to_have_text("3")
    page.goto(f"{two.first.url}/console/audit?version=ramp-v1")
    page.wait_for_function("() => document.querySelector('.plot')?.data?.length > 0")
    expect(page.locator("main").get_by_role("alert")).to_have_count(0)


def test_a_stop_on_a_full_disk_is_in_force_and_says_that_it_may_not_last(two, visit):
    page = visit(two.first, "/console/plant?plant=ramp")
    with full_disk(two.first):
        two.first.act("other", [0], plant="ramp")
        expect(page.get_by_text("Decisions cannot be written to disk")).to_be_visible()
        press(ask(page, "Stop plant"), "Stop")
        expect(page.get_by_role("status")).to_contain_text("a restart may undo it")
        eventually(lambda: two.second.get("/plants/ramp")["mode"] == "stop")
    expect(page.get_by_text("cannot be written to disk")).to_have_count(0)
    two.first.set_mode("ramp", "auto")


def test_with_the_database_down_every_page_says_so_to_a_key_for_one_plant(two, visit):
    key = two.first.post("/keys", {"name": "ramp-only", "role": "operator", "plant": "ramp"})["key"]
    page = visit(two.first, "/console/device?plant=ramp&device=lift", key)
    drawn(page, "height sent")
    two.postgres.stop()
    try:
        expect(page.locator("#trouble")).to_contain_text("The log cannot be read")
        for name in ("", "/plant", "/rollout", "/scorecard", "/decisions", "/audit"):
            page.goto(f"{two.first.url}/console{name}?plant=ramp")
            expect(page.get_by_text("The database is down. Control goes on")).to_be_visible()
        page.goto(f"{two.first.url}/console/scorecard?plant=ramp")
        expect(page.get_by_role("alert")).to_contain_text("The scorecard cannot be made")
    finally:
        two.postgres.start()
    expect(page.locator(".scorecard section")).to_contain_text("ramp-v1")
    expect(page.get_by_text("The database is down")).to_have_count(0)


def test_cut_off_from_each_other_a_stop_beats_a_later_change_and_the_first_step_the_second(two):
    status = two.first.get("/plants/ramp")
    step = {"revision": status["rollout"]["revision"]}
    two.valkey.kill()
    two.postgres.stop()
    try:
        two.first.set_mode("ramp", "stop")
        two.first.promote("ramp-v2", percent=5, **step)
        assert two.second.set_mode("ramp", "fallback", revision=status["plant_mode"]["revision"])["saved"] is False
        assert two.second.promote("ramp-v2", percent=50, **step)["saved"] is False
    finally:
        two.valkey.start()
        two.postgres.start()
    for replica in (two.first, two.second):
        eventually(lambda replica=replica: len(replica.get("/plants/ramp")["history"]) == len(status["history"]) + 4)
        after = replica.get("/plants/ramp")
        assert (after["mode"], after["rollout"]["stage"]) == ("stop", "5%")
    assert two.second.set_mode("ramp", "auto", revision=after["plant_mode"]["revision"])["in_force"] == "auto"
