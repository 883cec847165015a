"""A bundle: one immutable policy version for one plant. A folder, or a zip of that folder."""

from bumpless.bundle.actor import Actor
from bumpless.bundle.bundle import Bundle, Manifest, load_bundle, open_bundle, write_bundle

__all__ = ["Actor", "Bundle", "Manifest", "load_bundle", "open_bundle", "write_bundle"]
