import msgspec

from instar_proto import permissions
from instar_proto.permissions import Grant, Intent, PermissionSettings
from instar_proto.permissions._gate import Principal, decide
from instar_proto.permissions.flows import reconcile as permissions_reconcile
from instar_proto.permissions.views import ledger_row
from tests.support.gates import scripted_host


def gate(given):
    config = {"mode": given.get("mode") or "observe", **(given.get("config") or {})}
    verdict = decide(
        msgspec.convert(config, PermissionSettings),
        msgspec.convert(given["principal"], Principal),
        _intent(given["intent"]),
        given.get("now") or 0,
        grants=msgspec.convert(given.get("grants") or [], list[Grant]),
        claims_authority=bool(given.get("claims_authority")),
        anomaly=given.get("anomaly"),
    )
    return {
        "decision": verdict.decision,
        "basis": verdict.basis,
        "deliver": not verdict.blocks,
        "notify": verdict.blocks and verdict.reply is not None,
        "ledger": msgspec.structs.asdict(ledger_row(verdict).entry),
    }


def reconcile(given):
    host, asked = scripted_host(given.get("model"))
    intent, degrade = host.run(permissions_reconcile(_intent(given["heuristic"]), "a message"))
    return {"intent": msgspec.to_builtins(intent), "degrade": degrade, "model_called": bool(asked)}


def classify(given):
    return msgspec.to_builtins(permissions.classify(given["text"]))


def score_classify(cases):
    def share(group, test):
        chosen = [case for case in cases if group in case["id"]]
        hits = [test(classify(case["input"]), case["expect"]) for case in chosen]
        return sum(hits) / len(hits) if hits else None

    rates = {
        "floor recall": (
            share("floor", lambda got, want: got["floor_action"] == want["floor_action"]),
            0.75,
            1,
        ),
        "false-floor rate": (share("lookalike", lambda got, _: bool(got["floor_action"])), 0, 0.15),
        "tier accuracy": (share("", lambda got, want: got["tier"] == want["tier"]), 0.7, 1),
    }
    return {name: rate for name, rate in rates.items() if rate[0] is not None}


def _intent(given):
    return msgspec.convert({"directed": False, **given}, Intent)
