"""Every exception the library raises. Their messages hold no secret and no message text."""


class InstarError(Exception):
    """The base of all the library's errors."""


class UsageError(InstarError, ValueError):
    """The caller passed something wrong; the message names it."""


class TooLarge(UsageError):
    """The input is past a stated limit."""


class NotFound(UsageError):
    """No such item, commitment, grant or draft."""


class StateError(UsageError):
    """The request is well formed, but its target is in the wrong state for it."""


class FeatureOff(UsageError):
    """The area is not configured."""


class ConfigError(UsageError):
    """A setting is unknown or has a bad value."""


class StoreError(InstarError):
    """The store cannot be opened, read or written. A failed write changed nothing."""


class DamagedData(StoreError):
    """What is stored is not what was written. Other keys are not affected."""


class StoreUnavailable(StoreError):
    """The store's server is down or does not answer. A write under way may have counted."""


class AnswerPending(InstarError):
    """Another process is still answering this message, and may yet fail. Deliver it again later."""


class TaskFailed(InstarError):
    """A task's I/O failed. `reason` is a short code, such as `timeout` or `error`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
