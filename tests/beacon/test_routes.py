import pytest

from instar_adapters.testing import Harness
from instar_proto.sim._host import START
from instar_proto.times import DAY, iso
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

PLAIN = {"userRequest": "Deploy it", "agentResponse": "I'll report back"}
WATCHED = PLAIN | {"topicId": 7, "beaconEnabled": True, "hardDeadlineAt": iso(START + DAY)}


@pytest.fixture
async def kit(anyio_backend):
    async with Harness.open(config={"beacon": {"enabled": True}}) as harness:
        yield harness


@pytest.fixture
async def client(kit):
    async with client_for(kit.instar) as authenticated:
        yield authenticated


async def test_a_commitments_life(kit, client):
    body = WATCHED | {"cadenceMs": 5, "beaconAutoPauseAfterUnchanged": 2}
    made = await client.post("/commitments", json=body)
    assert made.status_code == 201
    assert made.json().items() >= (body | {"id": "CMT-001", "cadenceMs": 60_000}).items()
    assert (await client.post("/commitments/CMT-001/resume")).status_code == 409

    await kit.advance(minutes=5)
    expected = {
        "status": "pending",
        "heartbeatCount": 1,
        "lastHeartbeatAt": iso(START + 60),
        "beaconPaused": True,
        "beaconPausedAt": iso(START + 120),
        "beaconPausedReason": "auto-paused-no-progress",
        "consecutiveUnchanged": 2,
    }
    assert (await client.get("/commitments/CMT-001")).json().items() >= expected.items()

    resumed = (await client.post("/commitments/CMT-001/resume")).json()
    assert (resumed["resumed"], resumed["commitment"]["beaconPaused"]) == (True, False)
    patched = (await client.patch("/commitments/CMT-001", json={"cadenceMs": None})).json()
    assert (patched["cadenceMs"], patched["hardDeadlineAt"]) == (None, iso(START + DAY))
    await kit.advance(minutes=9)
    assert len(kit.notices) == 2

    kept = (await client.post("/commitments/CMT-001/deliver", json={"deliveryMessageId": 9})).json()
    assert (kept["delivered"], kept["commitment"]["resolvedAt"]) == (True, iso(START + 14 * 60))
    for name, status in (("CMT-001", 409), ("CMT-002", 404), ("CMT-0001", 404), ("x", 404)):
        for action in ("deliver", "withdraw", "resume"):
            response = await client.post(f"/commitments/{name}/{action}", json={"reason": "r"})
            assert response.status_code == status
        cleared = await client.patch(f"/commitments/{name}", json={"hardDeadlineAt": None})
        assert cleared.status_code == status


async def test_listing_and_the_active_context(kit, client):
    for number in range(23):
        await client.post("/commitments", json=PLAIN | {"topicId": number % 3 or None})
    gone = await client.post("/commitments/CMT-002/withdraw", json={"reason": "Not needed"})
    assert gone.json() == {"withdrawn": True, "id": "CMT-002"}
    everything = (await client.get("/commitments")).json()["commitments"]
    assert [one["id"] for one in everything] == [f"CMT-{n:03}" for n in range(1, 24)]
    assert everything.pop(1)["resolution"] == "Not needed"
    active = (await client.get("/commitments?status=active")).json()
    assert active == {"enabled": True, "commitments": everything}
    context = (await client.get("/commitments/active-context")).json()
    assert (context["total"], context["shown"], context["snippet"].count("CMT-")) == (22, 20, 20)
    await kit.advance(hours=1)
    assert kit.notices == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("userRequest", None),
        ("agentResponse", " "),
        ("type", "behavioral"),
        ("topicId", None),
        ("topicId", "a/b"),
        ("cadenceMs", 0),
        ("cadenceMs", "10m"),
        ("hardDeadlineAt", None),
        ("softDeadlineAt", "tomorrow"),
        ("beaconAutoPauseAfterUnchanged", -1),
        ("beaconEnabled", "yes"),
    ],
)
async def test_a_bad_key_is_named_and_changes_nothing(client, key, value):
    made = (await client.post("/commitments", json=WATCHED)).json()
    for response in (
        await client.post("/commitments", json=WATCHED | {key: value}),
        await client.patch("/commitments/CMT-001", json={key: value}),
    ):
        assert (response.status_code, key in response.json()["error"]) == (400, True)
    assert (await client.get("/commitments")).json()["commitments"] == [made]


async def test_while_off_lists_are_empty_and_changes_say_how_to_switch_it_on():
    async with Harness.open() as kit, client_for(kit.instar) as client:
        assert (await client.get("/commitments")).json() == {"enabled": False, "commitments": []}
        assert (await client.get("/commitments/active-context")).json()["enabled"] is False
        refused = await client.post("/commitments", json=WATCHED)
        assert (refused.status_code, "[beacon]" in refused.json()["error"]) == (503, True)
        assert "Promises" not in (await client.get("/dashboard")).text


async def test_the_panels_show_promises_as_text(kit, client):
    await kit.instar.beacon.promise("t", "<b>Soon</b> token=abcdef12", pause_after=1)
    await kit.instar.beacon.deliver((await kit.instar.beacon.promise("t", "Kept")).id)
    await kit.advance(minutes=10)
    front, own = [(await client.get(path)).text for path in ("/dashboard", "/dashboard?topic=t")]
    for page in (front, own):
        assert "<p>&lt;b&gt;Soon&lt;/b&gt; token=[redacted]</p>" in page
        assert "paused" in page
    assert ("CMT-002" in front, "CMT-002" in own) == (False, True)
