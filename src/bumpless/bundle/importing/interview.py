"""What a model's file cannot tell: taken from an option, else asked."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from bumpless.errors import BumplessError

Meaning = TypeVar("Meaning")


class Interview:
    """An option is written as it is typed up to its value, such as `--statistics=` or `--input=noise=`."""

    def __init__(
        self, given: Mapping[str, str], prompt: Callable[[str], str] | None, tell: Callable[[str], None]
    ) -> None:
        """`prompt` is None where there is nobody to ask."""
        self.answers, self._prompt, self.tell = dict(given), prompt, tell

    def has(self, option: str) -> bool:
        return option in self.answers

    def given(self, option: str, read: Callable[[str], Meaning]) -> Meaning:
        try:
            return read(self.answers[option])
        except BumplessError as error:
            raise BumplessError(f"{option}{self.answers[option]}: {error}") from None

    def ask(self, option: str, question: str, choices: Mapping[str, str], read: Callable[[str], Meaning]) -> Meaning:
        """`choices` gives each answer's meaning. `read` raises for an answer that will not do."""
        if option in self.answers:
            return self.given(option, read)
        if self._prompt is None:
            raise BumplessError(f"{question} Say which:\n{_menu(option, choices)}")
        self.tell(f"{question}\n{_menu('', choices)}")
        while True:
            self.answers[option] = self._prompt(option).strip()
            try:
                return read(self.answers[option])
            except BumplessError as error:
                self.tell(str(error))


def _menu(option: str, choices: Mapping[str, str]) -> str:
    width = max(map(len, choices))
    return "\n".join(f"  {option}{choice.ljust(width)}  {meaning}".rstrip() for choice, meaning in choices.items())
