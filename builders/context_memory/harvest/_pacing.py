"""When one service may next be asked."""

from dataclasses import dataclass

SLOWEST = 6.1
"""Seconds between requests that keep under the lowest of Wikimedia's limits, ten a minute."""


@dataclass
class Pace:
    """The seconds between a service's requests, which grow when it says that they come too fast."""

    spacing: float
    free_at: float = 0.0
    _since: float = 0.0
    _sent: int = 0

    def sent(self, now: float) -> None:
        """Notes a request."""
        self._since = self._since if self._sent else now
        self._sent += 1
        self.free_at = now + self.spacing

    def hold(self, until: float) -> None:
        """Allows no request before this time."""
        self.free_at = max(self.free_at, until)

    def slow_down(self) -> None:
        """After a refusal and its `hold`, goes towards the rate that was had in effect, pause included.

        So a rare refusal costs next to nothing, and a firm limit is met after a few.
        """
        if served := self._sent - 1:
            achieved = (self.free_at - self._since) / served
            self.spacing = max(self.spacing, min(achieved, 2 * self.spacing, SLOWEST))
        self._sent = 0
