"""An audit as one HTML file."""

from collections.abc import Mapping

from bumpless.app.audit.plots import Plots
from bumpless.app.audit.result import Audit
from bumpless.app.audit.subject import Subject
from bumpless.report import render


def write_up(subject: Subject, audit: Audit, hashes: Mapping[str, str]) -> str:
    """`hashes` names the very files that were audited."""
    return render(
        "bumpless.app.audit",
        "audit.html",
        title=f"Audit of {audit.version}",
        audit=audit,
        plant=subject.plant,
        hashes=hashes,
        plots=Plots(subject, audit),
    )
