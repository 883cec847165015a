"""Every route against every role and scope. The routes are read off the application, so a new one is tested too."""

import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from bumpless.app.access.guard import SESSION_HEADER
from bumpless.app.api import create_app
from tests.support.plants import OVEN, linear_model, oven, write_plant, write_version, zipped

ROLES = ("act", "view", "operator", "admin")
ROUTES = sorted(
    {
        f"{method} {route.path}"
        for route in iter_route_contexts(create_app(service=None).routes)
        for method in route.methods or ["GET"]
        if method != "HEAD"
    }
)
OPEN = r"GET (/|/healthz|/readyz|/v2/health/\w+|/docs.*|/openapi.json|/static-offline-docs|/console/(sign-in|open/.*))"
PAGES = r"GET /console(/{page}|/pages/.*)?"  # these take a session's cookie, and no key
ACT = r"POST (/act|/act/batch|/outcomes)|GET /plants/{plant}/limits|\w+ /v2.*"
VIEW = r"GET (?!/keys).*|\w+ /console/session"
OPERATOR = r"PUT /plants/{plant}/mode|POST .*/(acknowledge|rollback|stop)"
FOR_EVERY_PLANT = r"\w+ (/keys.*|/restore/confirm|/metrics|/log/verify)"
STATE = {"device": "d", "state": [40, 50]}


def roles_admitted(route):
    for pattern, roles in {ACT: ["act"], VIEW: ["view", "operator"], OPERATOR: ["operator"]}.items():
        if re.fullmatch(pattern, route):
            return [*roles, "admin"]
    return ["admin"]


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    policies = tmp_path_factory.mktemp("policies")
    oven(policies / "oven")
    write_version(write_plant(policies / "kiln", OVEN.replace("oven", "kiln")), "kiln-v1", linear_model([0, 0], 5))
    return policies


@pytest.fixture(scope="module")
def server(serve_for_module, policies):
    return serve_for_module(policies)


@pytest.fixture(scope="module")
def decided(server):
    return {plant: server.act(f"{plant}-1", [40, 50], plant=plant)["id"] for plant in ("oven", "kiln")}


@pytest.fixture(scope="module")
def keys(server):
    """By role, and `oven-ROLE` for that plant alone."""
    wanted = [{"name": f"oven-{role}", "role": role, "plant": "oven"} for role in ROLES]
    wanted += [{"name": role, "role": role} for role in ROLES]
    return {each["name"]: server.post("/keys", each)["key"] for each in wanted} | {"none": None, "wrong": "bl_wrong"}


@pytest.fixture(scope="module")
def call(server, keys):
    def call(key, method, path, **request):
        server.http.cookies.clear()
        headers = {"Authorization": f"Bearer {keys[key]}" if keys[key] else ""}
        return server.http.request(method, path, headers=headers, **request)

    return call


def address(route, plant, decided):
    """With a body that no route takes, so that nothing changes."""
    method, path = route.split()
    names = {"plant": plant, "version": f"{plant}-v1", "id": decided[plant], "page": "plants"}
    path = re.sub(r"{(\w+).*?}", lambda found: names.get(found[1], "frame.js"), path)
    return {"method": method, "path": path, "json": None if method == "GET" else {"no": "such field"}}


def test_hidden_routes_are_found_too():
    assert {"POST /act", "POST /console/session", "DELETE /keys/{name}"} < set(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_against_every_role(call, decided, route):
    for key in (*ROLES, "none", "wrong"):
        status = call(key, **address(route, "oven", decided)).status_code
        if re.fullmatch(PAGES, route):
            assert status in (303, 401), key
        elif re.fullmatch(OPEN, route) or key in roles_admitted(route):
            assert status not in (401, 403, 500), key
        else:
            assert status == (403 if key in ROLES else 401), key


@pytest.mark.parametrize("route", [route for route in ROUTES if not re.fullmatch(f"{OPEN}|{PAGES}", route)])
def test_every_route_keeps_a_scoped_key_within_its_plant(call, decided, route):
    for role in ROLES:
        own, other = (call(f"oven-{role}", **address(route, plant, decided)) for plant in ("oven", "kiln"))
        is_allowed = role in roles_admitted(route) and not re.fullmatch(FOR_EVERY_PLANT, route)
        assert (own.status_code not in (401, 403, 500)) == is_allowed, role
        assert "kiln" not in own.text
        if own.url != other.url:
            assert other.status_code == (404 if "/decisions/{id}" in route and is_allowed else 403), role


@pytest.mark.parametrize("path", ["/decisions", "/log/replay", "/audit", "/policies"])
def test_a_query_cannot_name_another_plant_or_learn_its_versions(call, path):
    for query in ("plant=kiln", "plant=kiln&plant=oven", "version=kiln-v1", "against=kiln-v1", "with_version=kiln-v1"):
        assert call("oven-view", "GET", f"{path}?{query}").status_code == 403, query
    assert call("oven-view", "GET", f"{path}?version=v").json()["detail"].endswith("there are: oven-v1, oven-v2")


def test_a_scoped_key_replays_its_own_decisions_alone(server, call, decided):
    assert (
        call("oven-view", "GET", "/log/replay").json()["replayed"]
        == server.get("/log/replay", plant="oven")["replayed"]
    )


def test_a_body_cannot_name_another_plant_and_need_not_name_its_own(server, call, decided):
    assert call("oven-act", "POST", "/act", json=STATE | {"plant": "kiln"}).status_code == 403
    assert call("oven-act", "POST", "/act", json=STATE | {"plant": "nowhere"}).status_code == 403
    requests = [STATE, STATE | {"plant": "kiln"}]
    own, other = call("oven-act", "POST", "/act/batch", json={"requests": requests}).json()["decisions"]
    assert (server.get(f"/decisions/{own['id']}")["plant"], other["error"]["status"]) == ("oven", 403)

    for plant, status, stored in (("oven", 200, 7), ("kiln", 404, None)):
        assert call("oven-act", "POST", "/outcomes", json=[{"id": decided[plant], "reward": 7}]).status_code == status
        assert server.get(f"/decisions/{decided[plant]}")["reward"] == stored


def test_a_scoped_admin_uploads_for_its_own_plant_alone(call, policies, tmp_path):
    bundle = zipped(write_version(policies / "kiln", "new", linear_model([0, 0], 9), into=tmp_path))
    refused = call("oven-admin", "PUT", "/policies/new", content=bundle)
    assert (refused.status_code, refused.json()["detail"][-16:]) == (422, "served are: oven")
    assert call("admin", "GET", "/policies/new").status_code == 404


def test_a_session_has_its_keys_scope(server, call):
    reply = call("oven-view", "POST", "/console/session")
    with httpx.Client(
        base_url=server.url, cookies=reply.cookies, headers={SESSION_HEADER: reply.json()["token"]}
    ) as page:
        assert page.get("/console/session").json()["plant"] == "oven"
        assert [each["plant"] for each in page.get("/plants").json()["plants"]] == ["oven"]
        assert page.get("/plants/kiln").status_code == 403


def test_a_key_is_scoped_from_the_command_line(server):
    assert "there is no plant `ovn`" in server.run("keys", "create", "typo", "--role", "act", "--plant", "ovn").stderr
    assert server.run("keys", "create", "line-4", "--role", "act", "--plant", "oven").returncode == 0
    assert re.search(r"line-4 +act +oven", server.run("keys", "list").stdout)
