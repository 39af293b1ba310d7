"""Where a text that is still being written may be cut."""

import re

_MARKS = re.compile(
    r"(?P<fence>`{3,}|~{3,})|[.!?…؟।][\"'”’»)*_]*+(?:\s+|\Z)|[。！？]+[」』”）]*\s*|\n\s*"
)
_NO_END = re.compile(
    r"(?:^\W*\d+|\b(?:\w|mrs?|ms|dr|prof|st|vs|no|etc|approx))\Z", re.IGNORECASE | re.MULTILINE
)
_LINE_END = re.compile(r"[ \t\r]*\n")
_LOOKS_BACK = 12


class Cuts:
    """The places at which a growing text may be cut. None lies in a code block or in JSON or XML.

    Each character is looked at about once, however small the parts in which the text comes.
    """

    def __init__(self, start: int, *, is_structured: bool = False) -> None:
        self.first = self.sentence = self.anywhere = start
        """The end of the first sentence, of the last, and of all that is known to be prose."""
        self._start = self._seen = start
        self._is_structured: bool | None = is_structured or None
        self._fence = ""
        self._is_on_fence_line = False

    def scan(self, text: str) -> None:
        """Take in what has been added to `text` since the last call."""
        if self._is_structured is None and (opening := text[self._start :].lstrip()) not in "[":
            is_link = opening[0] == "[" and opening[1].isalpha()
            self._is_structured = opening[0] in "{[<" and not is_link
        if self._is_structured is not False:
            return
        # A run of these may yet grow into a fence, or turn out to close one.
        end = self._seen + len(text[self._seen :].rstrip("`~ \t\r" if self._fence else "`~"))
        for mark in _MARKS.finditer(text, self._seen, end):
            if fence := mark["fence"]:
                self._at_fence(text, fence, mark.end())
            elif self._fence:
                self._is_on_fence_line &= "\n" not in mark[0]
            elif self._ends_sentence(text, mark):
                self._cut(mark.end())
            if not self._fence:
                self.anywhere = mark.end()
            elif fence and self._is_on_fence_line:
                self.anywhere = max(self.anywhere, mark.start())
        if not self._fence:
            self.anywhere = end
        # A stop at the very end may be that of "3.5", so it is looked at again.
        self._seen = max(self._seen, end - text.endswith(".", 0, end))

    def _at_fence(self, text: str, fence: str, end: int) -> None:
        if not self._fence:
            self._fence, self._is_on_fence_line = fence, True
        elif self._fence in fence and (self._is_on_fence_line or _LINE_END.match(text, end)):
            self._fence = ""
        else:
            self._is_on_fence_line = False

    def _ends_sentence(self, text: str, mark: re.Match[str]) -> bool:
        at = mark.start()
        if mark[0][0] != "." or "\n" in mark[0]:
            return self.first > self._start or bool(text[self._start : at].strip())
        if mark[0] == "." and text[at - 1 : at].isdigit():
            return False
        return not _NO_END.search(text, max(0, at - _LOOKS_BACK), at)

    def _cut(self, place: int) -> None:
        self.sentence = place
        if self.first == self._start:
            self.first = place


def continuation(sent: str, written: str, *, is_whole: bool) -> str | None:
    """What follows `sent`, from an agent that was to write the rest and may repeat itself first.

    None while it cannot be told whether it does.
    """
    if not sent:
        return written
    said, rest = sent.strip(), written.lstrip()
    if said.startswith(rest) and not is_whole:
        return None
    rest = rest.removeprefix(said).lstrip()
    return rest if sent[-1].isspace() or not rest else f" {rest}"
