"""`bumpless init`: drafts a plant file and a training config from logs."""

from bumpless.trainer.logs.drafting.draft import Draft, draft_from_logs
from bumpless.trainer.logs.drafting.hints import Hints

__all__ = ["Draft", "Hints", "draft_from_logs"]
