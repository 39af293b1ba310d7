"""A Telegram `rich_message` as plain text. Kinds are added often, so it goes by fields."""

from typing import Any

_QUOTES = ("blockquote", "expandable_blockquote", "pullquote")


class RichText:
    def __init__(self, message: Any) -> None:
        self._mentions: list[dict[str, Any]] = []
        self.text = self._block(message).strip()

    def addresses(self, bot_id: int, username: str) -> bool:
        for part in tuple(self._mentions):
            user = part.get("user")
            name = str(part.get("username") or self._inline(part.get("text"))).rpartition("@")[2]
            is_bare_command = name.startswith("/") and self.text.startswith(name)
            is_by_id = isinstance(user, dict) and user.get("id") == bot_id
            if is_by_id or is_bare_command or (not user and name.lower() == username.lower()):
                return True
        return False

    def _block(self, block: Any) -> str:
        if isinstance(block, list):
            return "\n".join(filter(None, map(self._block, block)))
        if not isinstance(block, dict):
            return ""
        rows = [row for row in block.get("cells") or () if isinstance(row, list)]
        parts = [
            self._inline(block.get("summary")),
            self._inline(block),
            self._block(block.get("blocks")),
            self._block(block.get("items")),
            *(" | ".join(map(self._inline, row)) for row in rows),
            self._inline(block.get("caption")),
            self._inline(block.get("credit")),
        ]
        text = "\n".join(filter(None, parts))
        if block.get("type") in _QUOTES:
            return "\n".join(f"> {line}" for line in text.splitlines())
        if block.get("type") == "pre":
            return f"```\n{text}\n```"
        box = ("[x]" if block.get("is_checked") else "[ ]") if block.get("has_checkbox") else ""
        return " ".join(filter(None, [self._inline(block.get("label")), box, text]))

    def _inline(self, part: Any) -> str:
        if isinstance(part, list):
            return "".join(map(self._inline, part))
        if not isinstance(part, dict):
            return part if isinstance(part, str) else ""
        if part.get("type") in ("mention", "text_mention", "bot_command"):
            self._mentions.append(part)
        text = self._inline(
            part.get("text") or part.get("expression") or part.get("alternative_text")
        )
        url = part.get("url")
        return f"{text} ({url})" if isinstance(url, str) and text not in url else text
