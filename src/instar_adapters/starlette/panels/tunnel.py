"""The tunnel's state and its open question. The page holds no nonce: that is for the owner."""

from instar_adapters.instar import Instar
from instar_adapters.starlette.panel import Context, panel


@panel("Tunnel", "tunnel.html", order=70, place="side")
async def tunnel(instar: Instar) -> Context:
    if not instar.config.tunnel.enabled:
        return None
    consent = instar.tunnel.pending_consent
    question = consent and {"provider": consent.provider, "expires_at": consent.expires_at}
    return {"status": await instar.tunnel.status(), "question": question}
