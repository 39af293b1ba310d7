import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_proto.errors import ConfigError, UsageError
from instar_proto.machine import Done, Reply, Tallied
from instar_proto.sim._host import Outcome
from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.tunnel import events, tasks
from instar_proto.tunnel._stored_fields import Stored, recall
from instar_proto.tunnel._transitions import diagram
from instar_proto.tunnel.machine import grant_and_wait
from instar_proto.tunnel.settings import TunnelSettings
from tests.tunnel.rig import booted

SETTINGS = TunnelSettings(owner="owner", relay_providers=("relay",))


def rig(quick="rate-limited", relay="ok", settings=SETTINGS, stored=None):
    providers = [ScriptedProvider("quick", 1, quick), ScriptedProvider("relay", 2, relay)]
    host, world = booted(settings, providers, stored)
    world.start()
    return host, world


def grant(world):
    return events.Consent("grant", world.prompts[-1].nonce, "owner")


def test_the_diagram_in_the_docs_is_current():
    page = (Path(__file__).parents[2] / "docs" / "tunnel.md").read_text()
    assert f"```mermaid\n{diagram()}\n```" in page, "paste `instar_proto.tunnel.diagram()` there"


def test_the_ladder():
    host, _ = rig(settings=TunnelSettings())
    starts = [0]
    host.handle(tasks.OpenTunnel, lambda _: starts.append(host.now) or Outcome(failure="network"))
    host.advance(3315)
    waits = [after - before for before, after in pairwise(starts)]
    assert waits == [5, 10, 20, 40, 80, 160, 300, 300, 300, 300, 900, 900]


def test_a_relay_is_offered_only_if_listed():
    _, world = rig(settings=TunnelSettings(owner="owner"))
    assert (world.tunnel.state, world.prompts) == ("exhausted", [])


def test_the_prompt_says_what_a_yes_costs():
    _, world = rig()
    consent = world.tunnel.pending_consent
    assert re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{consent.nonce} {consent.episode_id}")
    assert (consent.provider, consent.issued_at) == ("relay", 0)
    for part in ("limiting", "relay relay", "operator", "PIN", "logins", "00:15:00", "Silence"):
        assert part in consent.text


@pytest.mark.parametrize(("relay", "outcome"), [("ok", "relay-up"), ("unreachable", "failed")])
def test_a_grant_gives_its_outcome(relay, outcome):
    host, world = rig(relay=relay)
    assert host.run(grant_and_wait("", grant(world))) == outcome
    assert host.run(grant_and_wait("", grant(world))) == "rejected"


def test_answering_the_machine_itself():
    for answer, state in [("grant_consent", "awaiting-consent"), ("decline_consent", "exhausted")]:
        tunnel = rig()[1].tunnel
        nonce = tunnel.pending_consent.nonce
        assert getattr(tunnel, answer)(nonce, 900) == [Reply("not-open")]
        assert getattr(tunnel, answer)(nonce, 899)[0] == Reply("accepted")
        assert (tunnel.state, tunnel.pending_consent) == (state, None)
    with pytest.raises(UsageError):
        tunnel.handle(Tallied({}), 0)


@given(st.text(st.characters(), max_size=40))
def test_no_other_text_is_the_nonce(text):
    _, world = rig()
    assert world.send(events.Consent("grant", text + "\ud800", "owner")) == "not-open"
    assert world.send(events.Consent("grant", text, "owner")) == "not-open"


def test_a_nonce_on_another_message_is_refused():
    _, world = rig()
    nonce = world.prompts[0].nonce
    assert world.send(events.Consent("grant", nonce, "owner", "2")) == "not-open"
    assert world.send(events.Consent("grant", nonce, "owner", "1")) == "accepted"


def test_a_prompt_that_arrives_after_its_withdrawal_loses_its_buttons():
    host, world = rig(quick="ok")
    host.handle(tasks.SendPrompt, lambda _: Outcome("7", after=20))
    world.providers["quick"].outcome = "network"
    world.drop()
    host.advance(6)
    world.send(events.Stop())
    host.advance(20)
    assert [(task.message_id, task.ending) for task in world.closed_prompts] == [("7", "stopped")]


def test_a_prompt_found_at_boot_loses_its_buttons():
    host, world = rig()
    host.crash()
    world.boot()
    assert [(task.message_id, task.ending) for task in world.closed_prompts] == [("1", "restarted")]


@pytest.mark.parametrize(
    "body", [b"", b"null", b"{}", b"\xff\xfe", b'{"refusals": -1}', b'{"rotation_pending": "no"}']
)
def test_damaged_state_rotates_once_and_is_overwritten(body):
    host, world = rig(quick="ok", stored=body)
    assert (world.rotations, world.tunnel.state) == (1, "active")
    host.crash()
    world.boot()
    assert world.rotations == 1


def test_a_refusal_that_could_not_be_stored_is_stored_later():
    host, world = rig()
    host.store.works = False
    world.send(events.Consent("decline", world.prompts[0].nonce, "owner"))
    host.store.works = True
    host.advance(60)
    assert host.run(recall("")) == Stored(False, refusals=1, cooldown_until=3600)


def test_a_marker_that_cannot_be_cleared_does_not_rotate_again():
    host, world = rig()
    world.send(grant(world))
    host.store.works = False
    world.drop()
    host.advance(600)
    assert (world.rotations, world.tunnel.is_rotation_owed, len(world.prompts)) == (1, True, 1)
    host.store.works = True
    host.advance(60)
    assert (world.rotations, world.tunnel.state) == (1, "awaiting-consent")


def test_one_who_lost_the_lock_closes_the_relay_and_leaves_the_marker():
    host, world = rig()
    world.send(grant(world))
    world.send(events.Release())
    assert (world.live, world.rotations, host.run(recall("")).rotation_pending) == ([], 0, True)
    world.start()
    assert (world.rotations, world.tunnel.state) == (1, "awaiting-consent")


def test_an_unchanged_link_is_told_once():
    host, world = rig(quick="network", settings=TunnelSettings())
    host.handle(tasks.OpenTunnel, lambda _: Outcome("https://named.invalid"))
    host.handle(tasks.Probe, lambda _: Outcome())
    world.messenger_works = False
    for _ in range(3):
        world.send(events.Stop())
        world.start()
        world.messenger_works = True
    assert [message.url for message in world.to_owner] == ["https://named.invalid"]


def test_a_repeated_result_leaves_the_serving_tunnel_alone():
    _, world = rig(quick="ok")
    [attempt] = world._opened
    world.send(Done(attempt, "https://other.invalid"))
    assert (world.live, world.tunnel.url) == (["quick"], world.urls[0])


@pytest.mark.parametrize(
    "bad",
    [
        {"port": 0},
        {"hostname": "https://agent.invalid"},
        {"owner": " "},
        {"localtunnel_url": "localtunnel.invalid"},
        {"localtunnel_url": "http://127.0.0.1:port"},
        {"consent_timeout": float("nan")},
        {"self_heal_interval": 0},
        {"self_heal_successes": 0},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        TunnelSettings(**bad)
