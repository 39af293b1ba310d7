"""Reading chat files: memory against the file's size, and time against a tenth of the input."""

import json
import time
import tracemalloc
from statistics import median

import pytest

from instar_adapters.transcripts import read_export
from instar_proto import UsageError


def turns(count, user="user", agent="assistant"):
    """Short messages cost most for their size, and one emoji widens a whole Python string."""
    for n in range(count):
        text = f"We keep {n} packets of each seed, and lend them on Saturdays only."
        yield str(n), agent if n % 2 else user, text + " 🌱" * (n == 0)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def jsonl(rows):
    return "\n".join(map(dumps, rows))


def chatgpt(count, length):
    def node(n, role, text):
        content = {"content_type": "text", "parts": [text]}
        message = {"id": n, "author": {"role": role}, "create_time": 1.8e9, "content": content}
        return {"id": n, "parent": str(int(n) - 1), "children": [], "message": message}

    mapping = {turn[0]: node(*turn) for turn in turns(length)}
    chat = {"mapping": mapping, "current_node": str(length - 1)}
    return dumps([{"id": str(n), **chat} for n in range(count // length)])


def open_webui(count):
    nodes = {
        n: {"id": n, "parentId": str(int(n) - 1), "role": role, "content": text}
        for n, role, text in turns(20)
    }
    return dumps([{"id": n, "chat": {"history": {"messages": nodes}}} for n in range(count // 20)])


SHAPES = {
    "messages": lambda n: dumps({"messages": [{"role": r, "content": t} for _, r, t in turns(n)]}),
    "ChatGPT": lambda n: chatgpt(n, 20),
    "ChatGPT, one conversation": lambda n: chatgpt(n, n),
    "ShareGPT": lambda n: jsonl(
        {
            "id": i,
            "conversations": [{"from": r, "value": t} for _, r, t in turns(4, "human", "gpt")],
        }
        for i in range(n // 4)
    ),
    "Open WebUI": open_webui,
    "Claude Code": lambda n: jsonl(
        {"type": r, "uuid": i, "message": {"role": r, "content": t}} for i, r, t in turns(n)
    ),
    "Codex": lambda n: jsonl(
        {"type": "event_msg", "payload": {"type": r, "message": t}}
        for _, r, t in turns(n, "user_message", "agent_message")
    ),
    "Gemini CLI": lambda n: jsonl(
        {"id": i, "timestamp": "2026-03-01T09:00:00.000Z", "type": r, "content": t}
        for i, r, t in turns(n, agent="gemini")
    ),
    "Telegram": lambda n: dumps(
        {"messages": [{"id": int(i), "from": r, "text": t} for i, r, t in turns(n)]}
    ),
    "WhatsApp": lambda n: "".join(f"20/03/2026, 09:00 - Ann: {t}\n" for _, _, t in turns(n)),
    "Aider": lambda n: (
        "# aider chat started at 2026-03-01 09:00:00\n"
        + "".join(f"{r}{t}  \n\n" for _, r, t in turns(n, "#### ", ""))
    ),
    "SpecStory": lambda n: "".join(f"_**{r}**_\n\n{t}\n\n---\n\n" for _, r, t in turns(n)),
    "plain text": lambda n: "".join(f"{r}: {t}\n" for _, r, t in turns(n)),
}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


@pytest.mark.parametrize("shape", SHAPES)
def test_memory_and_time_follow_the_size(tmp_path, target, shape):
    small, large = tmp_path / "small", tmp_path / "large"
    small.write_text(SHAPES[shape](500), "utf-8")
    large.write_text(SHAPES[shape](5000), "utf-8")
    # The two are timed in turns, as a machine's speed wanders.
    ratio = median(
        cpu_seconds(lambda: read_export(large))
        / (cpu_seconds(lambda: [read_export(small) for _ in range(10)]) / 10)
        for _ in range(5)
    )
    target(f"track: ten times the input, {shape}", ratio, at_most=12)
    tracemalloc.start()
    try:
        chats = read_export(large).transcripts
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(len(chat.messages) for chat in chats) == 5000
    target(f"track: peak memory to file size, {shape}", peak / large.stat().st_size, at_most=8)


@pytest.mark.parametrize(("start", "unit", "megabytes"), [("[", "{},", 100), ("", "\n", 200)])
def test_a_huge_file_of_nothing_is_refused_quickly(tmp_path, target, start, unit, megabytes):
    file = tmp_path / "nothing"
    file.write_text(start + unit * (megabytes * 10**6 // len(unit)))

    def refuse():
        with pytest.raises(UsageError):
            read_export(file)

    refusal = cpu_seconds(refuse)
    loading = cpu_seconds(lambda: file.read_text("utf-8"))
    target(f"track: refusing {megabytes} MB of {unit!r}, to just loading it", refusal / loading)
    file.unlink()
