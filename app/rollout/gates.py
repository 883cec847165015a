"""What stands before every promotion, by hand or automatic."""

from typing import TYPE_CHECKING

from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.versions import Version
from bumpless.errors import ConflictError

if TYPE_CHECKING:
    from bumpless.app.service import Service


async def pass_gates(
    service: "Service", served: ServedPlant, version: Version, *, beyond_shadow: bool, force: bool
) -> bool:
    """Says whether force was needed. The caller must make its change before it next awaits."""
    before = service.rollouts.of(served.name)
    if beyond_shadow:
        _check_sign_off(service, served, version)
    await service.rollouts.preload(served, version.name)
    failed = [each for each in await service.versions.findings(served, version) if each.verdict == "violated"]
    if failed and not force:
        causes = "; ".join(f"`{each.name}` ({each.detail})" for each in failed)
        raise ConflictError(
            f"`{version.name}` fails an expectation: {causes}. To overrule, send `force` and a `reason`"
        )
    if service.rollouts.of(served.name) != before or service.catalog.get(served.name) is not served:
        raise ConflictError("the rollout or the plant file changed while this was being checked; look, then ask again")
    return bool(failed)


def _check_sign_off(service: "Service", served: ServedPlant, version: Version) -> None:
    if served.plant.rollout.require_sign_off and not service.sign_offs.cover(served, version):
        lapsed = "; the one it has is for an earlier plant file" if service.sign_offs.of(version) else ""
        raise ConflictError(f"`{version.name}` needs a sign-off to go beyond shadow{lapsed}")
