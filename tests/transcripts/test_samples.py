"""A sample of each format. Their content is invented, and the expected messages model-labelled."""

import json
import random
from pathlib import Path

import pytest

from instar_adapters.transcripts import read_export
from instar_proto import UsageError

SAMPLES = Path(__file__).parent / "samples"
FILES = sorted(file for file in SAMPLES.iterdir() if ".expected" not in file.name)
FORMATS = {
    "aider": "Aider",
    "chatgpt": "ChatGPT",
    "claude-ai": "Claude",
    "claude-code": "Claude Code",
    "codex": "Codex",
    "discord": "Discord",
    "gemini-a": "Gemini API",
    "gemini-b": "Google AI Studio",
    "gemini-cli": "Gemini CLI",
    "langchain": "LangChain",
    "openclaw": "OpenClaw",
    "openwebui": "Open WebUI",
    "responses": "OpenAI Responses",
    "sharegpt": "ShareGPT",
    "specstory": "SpecStory",
    "whatsapp": "WhatsApp",
}
SAVED = {
    "as it is": lambda text: text.encode(),
    "on Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda text: f"\n\n{text}\n\n".encode("utf-16"),
    "trimmed": lambda text: "\n".join(line.rstrip() for line in text.split("\n")).strip().encode(),
}


def agent_of(file):
    return ["Garden Helper"] if "whatsapp" in file.name else []


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_sample_gives_its_messages_however_it_was_saved(tmp_path, file, saved):
    (tmp_path / "chat").write_bytes(SAVED[saved](file.read_text("utf-8")))
    export = read_export(tmp_path / "chat", agent_of(file))
    read = [{"author": m.author, "text": m.text} for t in export.transcripts for m in t.messages]
    assert read == json.loads(file.with_suffix(".expected.json").read_text("utf-8"))
    assert export.formats == [FORMATS.get(file.stem) or FORMATS[file.stem[:-2]]]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_track_stores_only_what_was_typed_and_only_once(cli, file):
    arguments = ["track", file, "--json", *(f"--agent={name}" for name in agent_of(file))]
    status, out, err = cli(*arguments)
    assert status == 0 and "TRAP" not in out + err
    assert all(topic["refs"] for topic in json.loads(out)["topics"])
    assert {topic["new"] for topic in json.loads(cli(*arguments)[1])["topics"]} == {0}


def damaged(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, 7, 1e400, True, "", "\ud800", [], {}, [[1]], {"text": {}}])
    if isinstance(value, dict):
        return {k: damaged(v, chance) for k, v in value.items() if chance.random() > 0.02}
    return [damaged(v, chance) for v in value] if isinstance(value, list) else value


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, file):
    chance, text = random.Random(file.name), file.read_text("utf-8")
    for _ in range(60):
        if file.suffix.startswith(".json"):
            records = text.splitlines() if file.suffix == ".jsonl" else [text]
            changed = "\n".join(json.dumps(damaged(json.loads(r), chance)) for r in records)
        else:
            changed = "".join(chance.choice("9:\n`") if chance.random() < 0.02 else c for c in text)
        (tmp_path / "chat").write_text(changed, "utf-8")
        try:
            assert all(chat.messages for chat in read_export(tmp_path / "chat").transcripts)
        except UsageError as error:
            assert str(error).startswith(str(tmp_path / "chat"))
