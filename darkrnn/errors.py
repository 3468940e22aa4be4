"""The one exception for mistakes that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class DarkrnnError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


def did_you_mean(word: str, known: Iterable[str], form: str = "{}") -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean {form.format(by_lower_case[close[0]])}?" if close else ""
