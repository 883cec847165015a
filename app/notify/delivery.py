"""Sends one message through Apprise. Runs in a worker process, so the deciding process never loads that."""

import logging

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType

logging.getLogger("apprise").disabled = True  # its lines may quote a URL, which is a secret

# With no images, since a chat would fetch them from Apprise's home.
_ASSET = AppriseAsset(
    app_id="Bumpless",
    app_desc="Bumpless",
    app_url="",
    image_url_mask="",
    image_url_logo="",
    async_mode=False,
    interpret_emojis=False,
)


def check(url: str) -> str | None:
    """Says why, if it cannot be used. Nothing is sent."""
    return None if Apprise(asset=_ASSET).add(url) else "it is not a URL that Apprise can use"


def send(url: str, title: str, body: str) -> str | None:
    """Says why, if it fails."""
    target = Apprise(asset=_ASSET)
    if target.add(url) and target.notify(body, title, NotifyType.WARNING, body_format=NotifyFormat.TEXT):
        return None
    return check(url) or "it refused the message, or could not be reached"
