"""The methods by which every Python operator takes monitors."""

from holdall.monitoring._monitor import Attachments, Monitor


class Monitored:
    __slots__ = ()

    def add_monitor(self, monitor: Monitor, name: str = "") -> None:
        """Shows each later step to one of `holdall.monitoring`. Copies and pickles have no monitors.

        `name` tells apart the operators that share a monitor.
        """
        self._monitored().add(monitor, name)

    def remove_monitor(self, monitor: Monitor) -> None:
        """Flushes the monitor, and shows it no more."""
        self._monitored().remove(monitor)

    @property
    def monitors(self) -> tuple[Monitor, ...]:
        """Those that were added."""
        return self._monitored().all()

    def _monitored(self) -> Attachments:
        raise NotImplementedError
