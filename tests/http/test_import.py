import json
import shutil
from pathlib import Path

import pytest

from instar_adapters._typescript_state import read_topic
from instar_proto.times import from_iso

SAMPLES = Path(__file__).parent / "original-state"


def sample():
    return json.loads((SAMPLES / "4101.json").read_bytes())


def first_ref(document):
    return next(iter(document["refs"].values()))


def test_the_samples_import_to_their_expected_values_however_often(cli):
    for new in (15, 0):
        status, output, _ = cli("import", SAMPLES, "--json")
        counts = json.loads(output)
        assert (status, counts["topics"], counts["newRefs"], counts["skipped"]) == (0, 2, new, [])
        for topic in (4101, 4102):
            expected = json.loads((SAMPLES / f"{topic}.expected.json").read_bytes())
            refs = json.loads(cli("show", topic, "--at", expected["now"], "--json")[1])["refs"]
            assert {ref["refId"]: (ref["confidence"], ref["tier"]) for ref in refs} == {
                ref_id: (pytest.approx(ref["confidence"], abs=1e-6), ref["tier"])
                for ref_id, ref in expected["refs"].items()
            }


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda d: first_ref(d).update(text=5), ".text"),
        (lambda d: first_ref(d)["evidence"][0].update(at="soon"), "evidence[0].at"),
        (lambda d: first_ref(d)["evidence"][0].update(kind="guess"), "evidence[0].kind"),
        (lambda d: d["pending"]["queue"][0].pop("refId"), "refId"),
        (lambda d: d.update(schemaVersion=2), "schemaVersion"),
        (lambda d: d.update(topicId=9), "its name says 4101"),
    ],
)
def test_a_bad_file_is_named_and_skipped_whole(cli, tmp_path, spoil, named):
    spoil(document := sample())
    (tmp_path / "4101.json").write_text(json.dumps(document))
    (tmp_path / "1.json").write_text('{"topicId": 1, "refs": {')
    shutil.copy(SAMPLES / "4102.json", tmp_path)
    status, _, errors = cli("import", tmp_path)
    assert status == 1 and "1.json: line 1" in errors and "4101.json" in errors and named in errors
    assert cli("show")[1] == "4102\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_resaved_file_with_parts_missing_and_unknown_keys(cli, tmp_path, encoding):
    (folder := tmp_path / "topic-intent").mkdir()
    document = json.dumps({"refs": sample()["refs"], "later": 1}, indent=1)
    (folder / "5.JSON").write_text(document, encoding, newline="\r\n")
    assert cli("import", tmp_path)[0] == 0
    assert len(json.loads(cli("show", 5, "--json")[1])["refs"]) == 8


def test_a_blank_item_is_named_and_left_out(cli, tmp_path):
    first_ref(document := sample()).update(text=" ")
    (tmp_path / "4101.json").write_text(json.dumps(document))
    status, output, errors = cli("import", tmp_path, "--json")
    assert (status, json.loads(output)["refs"]) == (0, 7) and first_ref(document)["refId"] in errors


def test_a_folder_with_nothing_to_import_is_an_error(cli, tmp_path):
    assert "No such file" in cli("import", "missing")[2]
    assert "holds no" in cli("import", tmp_path)[2]


@pytest.mark.anyio
async def test_questions_and_counters_come_along_once(kit, client):
    kit.clock.jump_to(from_iso("2026-03-05T01:00:00Z", "now"))
    found = read_topic(SAMPLES / "4101.json")
    for _ in range(2):
        await kit.instar.topics._send(found.topic, found.state)
    pending = (await client.get("/topic-intent/4101/pending")).json()
    for key in ("pendingId", "refId", "sentAtTurn", "sentAtTime", "retries", "dequeuedAtTime"):
        assert pending["outstanding"][key] == sample()["pending"]["outstanding"][key]
    assert len(pending["queue"]) == 1
    telemetry = (await client.get("/topic-intent/4101/telemetry")).json()["telemetry"]
    assert telemetry["extraction_total"] == sample()["telemetry"]["extraction_total"]
    assert telemetry["capture"]["turns_seen"] == 12
