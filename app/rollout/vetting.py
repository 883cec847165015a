"""Checks on a bundle that run its model. They run in the analysis process, where a bad model can do no harm."""

import importlib
from pathlib import Path

from bumpless.app.store import Store
from bumpless.audit.result import Finding
from bumpless.bundle import Manifest, archive, open_bundle
from bumpless.control.learned import check_fits
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant


def warm_up() -> None:
    """Imports what `vet` needs."""
    importlib.import_module("bumpless.bundle.graph")


def vet(source: bytes | Path, version: str | None, plants: dict[str, Plant]) -> tuple[Manifest, bytes]:
    """The manifest and the canonical zip of a bundle that is fit to serve."""
    files = archive.read_files(source) if isinstance(source, Path) else archive.unzip(source)
    bundle = open_bundle(files)
    if version not in (None, bundle.version):
        raise BumplessError(f"the bundle's manifest names the version `{bundle.version}`, not `{version}`")
    if bundle.plant not in plants:
        raise BumplessError(f"the bundle is for the plant `{bundle.plant}`; served are: {listed(plants)}")
    check_fits(bundle, plants[bundle.plant])
    return bundle.manifest, archive.zip_files(files)


def judge(store: Store, plant: Plant, bundle_hash: str) -> list[Finding]:
    from bumpless.audit.expectations import judge_expectations

    return judge_expectations(plant, store.bundle(bundle_hash))
