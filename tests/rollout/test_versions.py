"""Uploading versions, and signing them off."""

import json

import pytest

from bumpless.bundle import archive
from tests.support.plants import linear_model

SIGN_OFF = "rollout: {require_sign_off: true}"


def test_a_version_never_changes_and_an_upload_never_promotes(fleet):
    plant = fleet("upload").with_devices(3)
    http, path, content = plant.server.http, "/policies/upload-old", plant.bundle("old")
    first, again = http.put(path, content=content), http.put(path, content=content)
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == again.json()
    assert first.json()["stage"] == "registered"
    assert plant.on("old") == set()

    plant.folder.with_name(".bundles").joinpath("upload-old").rename(plant.folder.with_name(".moved"))
    other = http.put(path, content=plant.bundle("old", linear_model([0, 0], 51)))
    assert other.status_code == 409
    assert plant.version("old")["hash"] == first.json()["hash"]
    assert [each["version"] for each in plant.server.get("/policies", plant="upload")["policies"]] == ["upload-old"]


def test_a_bad_upload_is_refused_while_the_live_version_serves(fleet):
    plant = fleet("corrupt").with_versions().with_devices(1)
    content = plant.bundle("new")
    files = archive.unzip(content)
    for name, bad, cause in [
        ("corrupt-new", b"not a zip", "zip"),
        ("corrupt-new", content[: len(content) // 2], "zip"),
        ("corrupt-new", archive.zip_files(files | {"actor.onnx": linear_model([0, 0], 99)}), "actor.onnx"),
        ("corrupt-other", content, "names the version `corrupt-new`"),
    ]:
        response = plant.server.http.put(f"/policies/{name}", content=bad)
        assert response.status_code == 422
        assert cause in response.json()["detail"]
        assert plant.server.http.get(f"/policies/{name}").status_code == 404
        assert plant.ask()["d0"]["action"] == {"power": 50}


def test_a_required_sign_off_stands_before_every_step_beyond_shadow(fleet):
    plant = fleet("signed", SIGN_OFF).with_versions("new", "next", live=None)
    assert "it needs a sign-off to go further" in plant.promote("new")["notes"]
    for body in [{}, {"percent": 100}, {"devices": ["d0"]}, {"percent": 5, "force": True, "reason": "hurry"}]:
        response = plant.post("new", "promote", **body)
        assert response.status_code == 409
        assert "needs a sign-off" in response.json()["detail"]

    signed = plant.post("new", "sign-off", note="read the audit").json()
    (sign_off,) = signed["sign_offs"]
    assert signed["signed_off"]
    assert (sign_off["note"], sign_off["who"]) == ("read the audit", signed["registered_by"])
    assert (sign_off["bundle_hash"], sign_off["plant_hash"]) == (signed["hash"], plant.status()["plant_hash"])
    assert plant.post("next", "promote", percent=5).status_code == 409
    assert plant.promote("new")["stage"] == "5%"

    plant.rewrite(SIGN_OFF + "\nrecover_after: 5")
    assert not plant.version("new")["signed_off"]
    assert "earlier plant file" in plant.post("new", "promote").json()["detail"]
    assert plant.stage("new") == "5%"
    for stale in [{"plant_hash": sign_off["plant_hash"]}, {"bundle_hash": "0" * 64}]:
        assert plant.post("new", "sign-off", note="from an old page", **stale).status_code == 409
    again = plant.post("new", "sign-off", note="again", plant_hash=plant.status()["plant_hash"]).json()
    assert [(each["note"], each["current"]) for each in again["sign_offs"]] == [
        ("again", True),
        ("read the audit", False),
    ]
    assert plant.promote("new")["stage"] == "25%"


@pytest.mark.parametrize("body", [{}, {"note": "  "}, {"note": "a\0"}, {"note": "x" * 2001}])
def test_a_sign_off_needs_a_note(rollout_server, body):
    assert rollout_server.http.post("/policies/any/sign-off", json=body).status_code == 422


def test_a_version_that_lost_to_its_fallback_needs_force_to_leave_shadow(fleet):
    plant = fleet("lost")
    files = archive.unzip(plant.bundle("new"))
    manifest = json.loads(files[archive.MANIFEST]) | {"format": 2, "beat_fallback": False}
    content = archive.zip_files(files | {archive.MANIFEST: json.dumps(manifest).encode()})
    assert plant.server.http.put("/policies/lost-new", content=content).status_code == 201
    assert plant.promote("new")["stage"] == "shadow"
    assert "did not beat the fallback" in plant.post("new", "promote").json()["detail"]
    assert plant.promote("new", force=True, reason="it travels less")["stage"] == "5%"
    assert plant.promote("new")["stage"] == "25%"
    assert [step["action"] for step in plant.steps()] == ["promote", "force", "promote"]
