"""A seized actuator, as the service answers it and the console words it."""

from playwright.sync_api import expect

SENTENCE = "current_setpoint does not respond to the action: sensor or actuator"


def test_a_reading_that_does_not_respond_is_put_in_words(serve, shipped_policies, visit):
    server = serve(shipped_policies / "setpoint", "--caller-clock")
    server.promote("setpoint-v1")
    for hour in range(6, 22):
        answer = server.act("main", [95 + hour / 10, 0.3 + hour / 1000, 3.5, hour, 0, 0], time=3600 * hour)
    assert answer["source"] == "fallback"
    assert "no_response:current_setpoint" in answer["reasons"]

    server.drain()
    page = visit(server, f"/console/decision?id={answer['id']}")
    expect(page.get_by_text(f"Apart from that score, {SENTENCE}.")).to_be_visible()
