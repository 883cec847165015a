"""`bumpless init`: guesses how logs are laid out and what loop they show, and writes every guess down."""

from bumpless.trainer.logs.draft.draft import Draft, draft_from_logs
from bumpless.trainer.logs.draft.fields import Hints
from bumpless.trainer.logs.draft.files import PAGE_FILE, TRAIN_FILE

__all__ = ["PAGE_FILE", "TRAIN_FILE", "Draft", "Hints", "draft_from_logs"]
