"""What an excitation has shown so far."""

from pydantic import BaseModel, Field

FEWEST_HOLDS = 50  # below which nothing is called enough


class Response(BaseModel):
    """How far a signal moves for one unit of an action's test signal, with the controller working against it."""

    action: str
    signal: str
    after_s: float = Field(description="From the start of one hold to where the response is clearest.")
    gain: float
    low: float = Field(description="Of a 95% interval.")
    high: float


class Progress(BaseModel):
    decisions: int = Field(default=0, description="Those with the signal in them.")
    holds: int = 0
    responses: list[Response] = Field(default_factory=list, description="The clearest for each action.")
    enough: bool = Field(default=False, description="Each action's response is known to within a quarter.")
    summary: str = ""
