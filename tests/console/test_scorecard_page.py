"""The scorecard's page, and the file that it offers, in a browser."""

from playwright.sync_api import expect

from tests.console.using import fits_a_phone
from tests.support.fleet import SHORT_BLOCKS, Fleet
from tests.support.plants import write_plant
from tests.support.waiting import eventually


def test_the_page_and_its_file_show_the_same_scores(serve, visit, context, tmp_path):
    write_plant(tmp_path / "policies/oven")
    server = serve(tmp_path / "policies", "--caller-clock")
    plant = Fleet(server, "kiln", f"rollout: {{by: time, holdout: 25, {SHORT_BLOCKS}}}")
    path = plant.folder / "plant.yaml"
    before = plant.status()["plant_hash"]
    path.write_text(path.read_text().replace("degC", '"</script><b>C"'))
    eventually(lambda: plant.status()["plant_hash"] != before)
    plant.with_versions("new").with_devices(6).run(80, plant.earning(old=2))
    plant.promote("new", percent=50)
    plant.run(8, plant.earning(new=3, old=2))

    page = visit(server, "/console/scorecard?plant=kiln")
    sections = page.locator(".scorecard section")
    expect(sections.filter(has_text="kiln-old").get_by_role("row", name="Reward")).to_contain_text("better")
    expect(sections.filter(has_text="kiln-new")).to_contain_text("there is no interval")
    expect(sections.first).to_contain_text("Error of temperature (</script><b>C)")
    assert fits_a_phone(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(file := tmp_path / "scorecard.html")

    context.set_offline(True)
    opened = context.new_page()
    opened.goto(file.as_uri())
    expect(opened.locator(".scorecard section")).to_have_text(sections.all_text_contents())
    assert file.stat().st_size < 100_000
