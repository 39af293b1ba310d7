"""The `[agent]` section."""

from instar_proto.internal.routing import DoorSettings
from instar_proto.machine import Settings


class AgentSettings(Settings, frozen=True):
    model: str | None = None
    """A SPEC, or the name of a door."""
    system_prompt_file: str | None = None
    url: str | None = None
    """Gets each turn as JSON."""
    api_key_env: str | None = None
    """The variable that holds a bearer token for `url`."""
    timeout: float = 120
    """Seconds for one draft."""

    def __post_init__(self) -> None:
        if self.model is not None and self.url is not None:
            raise ValueError("name either a `model` or a `url`, not both")
        if self.system_prompt_file is not None and self.model is None:
            raise ValueError('system_prompt_file needs a `model`, such as "openai:MODEL"')
        if self.api_key_env is not None and self.url is None:
            raise ValueError("api_key_env is for a `url`; a model's key is set on its door")
        if not 0 < self.timeout <= 3600:
            raise ValueError("timeout must be over 0 and at most 3,600 seconds")
        try:
            DoorSettings(base_url=self.url, api_key_env=self.api_key_env)
        except ValueError as error:
            raise ValueError(str(error).replace("base_url", "url")) from None

    @property
    def enabled(self) -> bool:
        return self.model is not None or self.url is not None
