"""What a person does on any page."""

from playwright.sync_api import expect

ZONE = "Asia/Kolkata"  # every browser's, so that a time in UTC cannot pass for a local one


def row_with(page, text):
    return page.get_by_role("row").filter(has_text=text)


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def ask(page, name, within=None):
    """Presses a button, and gives the dialog that it opens."""
    press(within or page, name)
    return page.get_by_role("dialog")


def listed(page):
    return page.locator("tr.leads td:first-child")


def drawn(page, name):
    """The values of a device's trace."""
    expect(page.locator(".plot")).to_contain_text(name)
    return page.locator(".plot").evaluate("(plot, name) => plot.data.find((each) => each.name === name).y", name)


def fits_a_phone(page):
    """Nothing on it needs scrolling sideways."""
    page.set_viewport_size({"width": 375, "height": 740})
    boxes = "[document.documentElement, ...document.querySelectorAll('main .scroll, dialog')]"
    return page.wait_for_function(f"() => {boxes}.every((each) => each.scrollWidth <= each.clientWidth)").json_value()
