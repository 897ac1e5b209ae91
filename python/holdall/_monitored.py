"""The methods by which every Python operator takes monitors."""

from holdall import _core
from holdall.monitoring._monitor import Attachments, Monitor


class Monitored:
    __slots__ = ()

    def add_monitor(self, monitor: Monitor, name: str = "") -> None:
        """Shows each later step to one of `holdall.monitoring`. Copies and pickles have no monitors.

        `name` tells apart the operators that share a monitor.
        """
        operator, attachments = self._monitored()
        attachments.add(operator, monitor, name)

    def remove_monitor(self, monitor: Monitor) -> None:
        """Flushes the monitor, and shows it no more."""
        operator, attachments = self._monitored()
        attachments.remove(operator, monitor)

    @property
    def monitors(self) -> tuple[Monitor, ...]:
        """Those that were added."""
        return self._monitored()[1].all()

    def _monitored(self) -> tuple[_core.Operator, Attachments]:
        raise NotImplementedError
