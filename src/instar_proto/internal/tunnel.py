"""The internal API of `tunnel`."""

from instar_proto.tunnel import _wording as wording
from instar_proto.tunnel._cloudflared import CloudflaredLog
from instar_proto.tunnel._wording import BUTTONS, callback_data, parse_callback
