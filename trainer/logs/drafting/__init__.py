"""`bumpless init`: drafts a plant file and a training config from logs."""

from bumpless.trainer.logs.drafting.draft import Draft, draft_from_logs
from bumpless.trainer.logs.drafting.hints import Hints, Tracked
from bumpless.trainer.logs.drafting.train_file import TRAIN_FILE

__all__ = ["TRAIN_FILE", "Draft", "Hints", "Tracked", "draft_from_logs"]
