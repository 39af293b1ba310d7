"""A model server's refusal of a request, and what it means for the router.

Compatible servers refuse in many shapes, and their words may quote the prompt or the key. So we
give the cause in our own words, and take no word that is also in the prompt as a sign of it.
"""

import re
from typing import Any, Self

import msgspec
from msgspec import Struct

from instar_proto.questions import Prompt
from instar_proto.routing import DoorResult

_USUAL_WAIT_SECONDS = 30.0


_MAX_CHARACTERS = 2000


_CODE_KEYS = ("type", "code", "status", "error_code", "error_type")


_SPENT_CODES = re.compile(r"insufficient_quota|billing_|spend_limit|usage_limit|credit_balance")


_SPENT = re.compile(r"specified (?:workspace )?api usage limits|credit balance is too low")


_TOO_LONG_CODES = re.compile(r"exceed_context_size|context_length_exceeded|request_too_large")


_TOO_LONG = re.compile(
    r"prompt is too long|maximum context length|exceeds? the (?:available )?context"
    r"|input token count .{0,20}exceeds"
)


_FILTERED_CODES = re.compile(r"content_filter|content_policy|invalid_prompt")


_FILTERED = re.compile(r"content management policy|requires moderation|input was flagged")


_SETTINGS_AT_FAULT = {
    re.compile(r"api[ _]key (?:not valid|expired)|valid api key"): "the key was refused",
    re.compile(r"max_(?:completion_)?tokens"): "it refuses this `max_tokens`; lower it",
    re.compile(r"temperature"): "it refuses this `temperature`; leave it out",
    re.compile(r"response_format|json_schema|output_config\.format"): (
        "it refuses the reply's schema; set the door's `structured` to false"
    ),
}


_CAUSES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "it redirects; check the base URL"),
    **dict.fromkeys((400, 422), "the request was refused; `instar-proto doctor` shows why"),
    401: "the key was refused",
    403: "the key may not use this model",
    404: "no such model or path; check the model id and the base URL",
    **dict.fromkeys((503, 529), "the service is overloaded or starting"),
}


class Refusal(Struct, frozen=True):
    """An HTTP status, with the error codes and the message that the server gave."""

    status: int
    codes: str
    message: str

    @classmethod
    def read(cls, status: int, body: bytes) -> Self | None:
        """The error in a response. A gateway that has begun a 200 puts its error in the body."""
        is_success = 200 <= status < 300
        try:
            document = _first(msgspec.json.decode(body))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            document = body[:_MAX_CHARACTERS].decode(errors="replace")
        error = _part(document, "error") or _part(_first(_part(document, "choices")), "error")
        if is_success and not error:
            return None
        error = error or document
        parts = (error, _part(error, "details"), _part(error, "metadata"))
        codes = [str(code) for part in parts for key in _CODE_KEYS if (code := _part(part, key))]
        if is_success:
            status = next((int(code) for code in codes if re.fullmatch("[45][0-9]{2}", code)), 502)
        said = (_part(error, "message") or _part(error, "detail") or error, _part(parts[2], "raw"))
        message = " ".join(str(part) for part in said if part)
        return cls(status, " ".join(codes).lower(), message[:_MAX_CHARACTERS])

    def says(self, words: re.Pattern[str], prompt: Prompt) -> bool:
        """Whether the message has these words, and is not just quoting them from the prompt."""
        sent = prompt.user.lower()
        return any(found not in sent for found in words.findall(self.message.lower()))

    @property
    def is_about_the_request(self) -> bool:
        return self.status in (400, 403, 413, 422)

    def may_blame_cap(self, cap: int) -> bool:
        """Whether the refusal may be about the output cap.

        Some servers count the output cap against the context, and some limit the cap itself.
        """
        named = re.search(rf"\b{cap}\b|max_(?:completion_)?tokens", self.message)
        return self.is_about_the_request and named is not None

    def result(self, prompt: Prompt, retry_after: float | None) -> DoorResult:
        """The attempt's result. `retry_after` is the seconds that the server asked us to wait."""

        def failure(cause: str, *, rejected: bool = False) -> DoorResult:
            return DoorResult("error", detail=f"HTTP {self.status}: {cause}", rejected=rejected)

        def limit(cause: str, seconds: float | None) -> DoorResult:
            return DoorResult("rate_limited", None, seconds, detail=f"HTTP {self.status}: {cause}")

        is_spent = self.is_about_the_request and self.says(_SPENT, prompt)
        if is_spent or self.status == 402 or _SPENT_CODES.search(self.codes):
            return limit("the account has no credit, or has reached its spend limit", retry_after)
        if self.status == 429:
            return limit(
                "rate limited", _USUAL_WAIT_SECONDS if retry_after is None else retry_after
            )
        too_long = failure("the prompt does not fit the model's context", rejected=True)
        if self.status == 413 or _TOO_LONG_CODES.search(self.codes):
            return too_long
        if self.is_about_the_request:
            if _FILTERED_CODES.search(self.codes) or self.says(_FILTERED, prompt):
                return failure("a content filter stopped the prompt", rejected=True)
            for words, cause in _SETTINGS_AT_FAULT.items():
                if self.says(words, prompt):
                    return failure(cause)
            if self.says(_TOO_LONG, prompt):
                return too_long
        return failure(_CAUSES.get(self.status, "the service failed"))


def _part(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def is_malformed(result: DoorResult) -> bool:
    """Whether the server found fault with the request, and not with its text or the account."""
    is_fault = result.outcome == "error" and not result.rejected
    return is_fault and (result.detail or "").startswith(("HTTP 400", "HTTP 422"))
