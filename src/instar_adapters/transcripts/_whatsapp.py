"""WhatsApp's text export, from Android or iOS. Its dates and notices follow the phone's locale."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice, pairwise

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._reading import ROLES, Chat, Format, Reading, place
from instar_adapters.transcripts._text import lines
from instar_proto.errors import UsageError

_MORNING = (
    r"a\.?\s?m\.?|vorm\.|morgens|vormittags|da\s(?:manhã|madrugada)|de\sla\s(?:mañana|madrugada)"
    r"|ÖÖ|SA|π\.μ\.|上午|凌晨|清晨|早上|午前|오전|ص|सुबह"
)
_AFTERNOON = (
    r"p\.?\s?m\.?|nachm\.|(?:nach)?mittags|abends|da\s(?:tarde|noite)|de\sla\s(?:tarde|noche)"
    r"|ÖS|CH|μ\.μ\.|下午|中午|晚上|傍晚|午後|오후|م|दोपहर|शाम"
)
_NIGHT = "nachts|रात"
_HALF = f"{_MORNING}|{_AFTERNOON}|{_NIGHT}"
_HEADER = re.compile(
    rf"""[\s\u200e\u200f]{{0,4}}(?P<ios>\[)?
    (?P<stamp>(?P<date>\d{{1,4}}\u200f?[./-]\ ?\d{{1,2}}\u200f?[./-]\ ?\d{{1,4}})
    (?P<between>(?:\.|\s?[гр]\.)?[,،]?\s(?:(?:à|às|klo|kl\.?)\s)?)
    (?:(?P<early>{_HALF})\s?)?(?P<hour>\d{{1,2}})(?:[:.]|\sh\s)(?P<minute>\d\d)
    (?:[:.](?P<second>\d\d))?
    (?:\s?(?P<late>{_HALF}))?)(?(ios)\]\s|\s[-–]\s)(?P<rest>.*)""",
    re.VERBOSE | re.IGNORECASE,
)
# Messages copied from WhatsApp's web page have the time first.
_COPIED = re.compile(r"\A\[(\d\d?[:.]\d\d[^,\]]{0,8}), ([\d./-]{6,10})\]")
_SPEAKER = re.compile(r"(.{1,80}?):(?:\s|$)(.*)")
_QUOTE = re.compile(r'["“”„«»「」]')
_SINGLE_QUOTED = re.compile(r" ['‘][^'’:]{1,80}: [^'’]{1,100}['’]\.?\Z")
_NOTICE = re.compile(
    r" (?:changed|created|added|removed|pinned|turned|joined|updated) |end-to-end|security code"
)
_DIRECTION_MARKS = dict.fromkeys(map(ord, "\u200e\u200f\u202a\u202b\u202c\u2068\u2069"))
_PLACEHOLDER = re.compile(
    r"""<(?![a-z]+>)[^<>=/]{2,100}> | null | (?:image|video|audio|sticker|gif|document)\ omitted
    | (?:IMG|VID|PTT|AUD|DOC|STK)-\d{8}-WA\S+\ \(.{1,40}\)
    | .{1,200}\ \((?:file\ attached|datei\ angehängt|archivo\ adjunto|fichier\ joint|file\ allegato
        |arquivo\ anexado|bestand\ bijgevoegd|файл\ добавлен|dosya\ ekli|file\ terlampir)\)
    | (?:live\ )?location(?::\ https://\S+|\ shared) | missed\ (?:group\ )?(?:voice|video)\ call
    | this\ message\ was\ deleted | you\ deleted\ this\ message | waiting\ for\ this\ message
    | diese\ nachricht\ wurde\ gelöscht | du\ hast\ diese\ nachricht\ gelöscht
    | se\ eliminó\ este\ mensaje | eliminaste\ este\ mensaje | este\ mensaje\ fue\ eliminado
    | ce\ message\ a\ été\ supprimé | vous\ avez\ supprimé\ ce\ message
    | (?:es[st]a\ )?mensagem\ (?:foi\ )?apagada | você\ apagou\ es[st]a\ mensagem
    | questo\ messaggio\ è\ stato\ eliminato | hai\ eliminato\ questo\ messaggio
    | dit\ bericht\ is\ verwijderd | (?:данное|это)\ сообщение\ удалено | bu\ mesaj\ silindi
    | pesan\ ini\ (?:telah\ )?dihapus | wiadomość\ (?:została\ )?usunięta | تم\ حذف\ هذه\ الرسالة
    | このメッセージは削除されました | (?:此|这条)消息已(?:被)?删除 | 此訊息已刪除
    | 삭제된\ 메시지입니다""",
    re.VERBOSE | re.IGNORECASE,
)
_SUFFIX = re.compile(
    r"""\u200e(?:<[^<>]{1,100}>|\w{1,20}\ omitted)\Z
    | <[^<>]{0,40}(?:edit(?:ed|ad|ó)|bearbeitet|modifi[éc]|bewerkt|изменено|düzenlendi|diedit
        |[编編][辑輯集]|수정)[^<>]{0,40}>\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_IOS_OMITTED = re.compile(r"(?<= )\u200e[^\W\d]{2,20}(?: [^\W\d]{2,20}){1,2}\Z")
_FORWARDED = re.compile(r"\[Forwarded[^\]]{0,30}\]|Forwarded(?: many times)?\n", re.IGNORECASE)


def _is_export(head: bytes) -> bool:
    filled = list(islice(filter(str.strip, lines(head)), 50))
    headers = list(map(_header, filled))
    first = next((number for number, header in enumerate(headers[:4]) if header), None)
    if first is None or any(_role(line) == "user" for line in filled[:first]):
        return False
    # `[date time] User: text` is a plain chat with times.
    rests = [header["rest"].strip("*_ ") for header in headers if header]
    roles = [_role(rest) for rest in rests]
    return not any(rest.lower().startswith(("user:", "human:")) for rest in rests) and not (
        "user" in roles and all(roles)
    )


def _role(line: str) -> str | None:
    return ROLES.get(line.partition(":")[0].strip("*_ ").lower())


def _read(text: bytes, reading: Reading) -> Iterator[Transcript]:
    chat = Chat(reading)
    days = _days(dict.fromkeys(header["date"] for _, header, _ in _entries(text)), text, reading)
    for number, header, more in _entries(text):
        spoken = _SPEAKER.fullmatch(header["rest"])
        if not spoken or _is_notice(spoken):
            reading.skip("notice")
            continue
        name = " ".join(spoken[1].translate(_DIRECTION_MARKS).split()).lstrip("~ ")
        is_bot = name.lower() in ("meta ai", "chatgpt")
        author = reading.speakers.author([name], "agent" if is_bot else "user")
        said = _said(spoken[2], more, is_ios=bool(header["ios"]))
        if _FORWARDED.match("\n".join([spoken[2].lstrip("\u200e"), *more[:1]])):
            reading.skip("forwarded")
        elif author == "system" or not said:
            reading.skip("other bot" if said else "placeholder")
        else:
            with place(f"line {number}"):
                at = _moment(days[header["date"]], header)
                chat.add(author, said, at, name, mark="".join(header["stamp"].split()))
    yield chat.transcript()


def _is_notice(spoken: re.Match[str]) -> bool:
    """Whether a line is WhatsApp's own notice.

    A notice may hold a colon, within the quotation marks around a group's name.
    """
    quoted = _SINGLE_QUOTED.search(spoken[0][:300])
    is_quoting = len(_QUOTE.findall(spoken[1])) % 2 or (quoted and quoted.start() < spoken.end(1))
    return bool(is_quoting or _NOTICE.search(spoken[1]))


def _header(line: str) -> re.Match[str] | None:
    return _HEADER.match(_COPIED.sub(r"[\2, \1]", line) if line.startswith("[") else line)


def _is_alike(header: re.Match[str], other: re.Match[str]) -> bool:
    """Whether two dates are written alike. One that differs is in the text of a message."""
    if header["ios"] or other["ios"]:
        return header["ios"] == other["ios"]
    return header["between"] == other["between"] or bool(_SPEAKER.fullmatch(header["rest"]))


def _entries(text: bytes) -> Iterator[tuple[int, re.Match[str], list[str]]]:
    """Each dated line with its number, and the lines that continue it."""
    entry: tuple[int, re.Match[str], list[str]] | None = None
    is_copied = False  # In an export, such lines are what somebody pasted.
    for number, line in enumerate(lines(text), 1):
        is_copied = is_copied if entry else bool(_COPIED.match(line))
        header = _header(line) if is_copied else _HEADER.match(line)
        if header and (entry is None or _is_alike(header, entry[1])):
            if entry:
                yield entry
            entry = number, header, []
        elif entry:
            entry[2].append(line)
    if entry:
        yield entry


def _said(first: str, more: list[str], *, is_ios: bool) -> str:
    """A message's words, without what WhatsApp writes for media, deletions and edits."""
    if (is_ios and first.startswith("\u200e")) or first.strip() == "POLL:":
        return ""
    if is_ios and " • \u200e" in first:
        first = ""  # A document's name and its number of pages.
    elif is_ios:
        first = _IOS_OMITTED.sub("", first)
    if _PLACEHOLDER.fullmatch(first.translate(_DIRECTION_MARKS).strip().rstrip(".。")):
        first = ""  # A caption may follow.
    return _SUFFIX.sub("", "\n".join([first, *more]).strip()).strip("\u200e \n")


def _days(written: dict[str, None], text: bytes, reading: Reading) -> dict[str, date]:
    """Read every date in one order: the one that makes them all dates, and runs forward."""
    orders = (True, False) if reading.day_first is None else (reading.day_first,)
    possible: dict[bool, list[date]] = {}
    wrong = []
    for day_first in orders:
        days = [_day(stamp, day_first) for stamp in written]
        if None in days:
            wrong.append(list(written)[days.index(None)])
        else:
            possible[day_first] = [day for day in days if day]
    if not possible:
        shown = " and ".join(dict.fromkeys(wrong))
        raise UsageError(f"no one order of day and month fits all its dates; see {shown}")
    forward = {k: days for k, days in possible.items() if all(a <= b for a, b in pairwise(days))}
    possible = forward or possible
    if len(possible) > 1 and possible[True] != possible[False]:
        _, header, _ = next(_entries(text))
        looks_american = bool(header["late"]) and "/" in header["date"] and header["late"].isupper()
        guess = min(possible, key=lambda k: (possible[k][-1] - possible[k][0], k == looks_american))
        reading.warnings.append(
            f"dates such as {header['date']} are ambiguous, and were read as"
            f" {possible[guess][0]}; --day-first or --month-first settles it"
        )
        possible = {guess: possible[guess]}
    return dict(zip(written, next(iter(possible.values())), strict=True))


def _day(stamp: str, day_first: bool) -> date | None:
    first, second, third = map(int, re.findall(r"\d+", stamp))
    if first > 31:
        year, month, day = first, second, third
    else:
        year, month, day = (third, second, first) if day_first else (third, first, second)
    if year > 2500 or 52 <= year < 100:  # Thai phones count Buddhist years.
        year = 2500 + year % 100 - 543
    try:
        return date(year + 2000 if year < 100 else year, month, day)
    except ValueError:
        return None


def _moment(day: date, header: re.Match[str]) -> float:
    hour, minute, second = (int(header[unit] or 0) for unit in ("hour", "minute", "second"))
    if half := header["early"] or header["late"]:
        hour %= 12
        if re.fullmatch(f"{_AFTERNOON}|{_NIGHT}" if hour > 6 else _AFTERNOON, half, re.IGNORECASE):
            hour += 12
    try:
        return datetime(day.year, day.month, day.day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        raise UsageError(f"{header['stamp']!r} is no time") from None


WHATSAPP = Format("WhatsApp", _is_export, _read)
