"""The one shape of a retry schedule. A wait is stored as a deadline, so nothing here sleeps."""

from typing import Self


class Backoff:
    """The seconds to wait after each failure in a row. The last wait repeats."""

    def __init__(self, *waits: float) -> None:
        self.waits = waits

    @classmethod
    def doubling(cls, first: float, longest: float) -> Self:
        waits = [first]
        while waits[-1] < longest:
            waits.append(min(2 * waits[-1], longest))
        return cls(*waits)

    def after(self, failures: int) -> float:
        """The wait after so many failures in a row, counted from 1."""
        return self.waits[min(max(failures, 1), len(self.waits)) - 1]

    def is_spent(self, failures: int) -> bool:
        """Whether each wait has been tried, for a caller that then gives up."""
        return failures > len(self.waits)
