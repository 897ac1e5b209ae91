"""One event for every kind of device."""

from typing import Any

from holdall import _core
from holdall._config.typecheck import conform
from holdall._device import kinds
from holdall._device.name import DeviceName
from holdall._device.stream import CpuEvent, checked_timeout


class Event:
    """A mark in a stream, with the same methods and errors on every kind of device.

    Args:
        enable_timing: Allows `elapsed_time`.
        blocking: A thread that waits for it sleeps. Otherwise it spins first, and so wakes sooner.
        interprocess: Allows `ipc_handle` and pickling. It excludes `enable_timing`.
        device_type: As for `get_default_event`.

    Attributes:
        enable_timing, blocking, interprocess: The flags in effect. One that the device lacks draws a warning.
        device_type: Such as "cuda".
        device: Such as "cuda:1", and equal to that `torch.device`. Local ranks take the devices in turn.
        rank, local_rank: This process's, from the launcher's environment variables.
        event: The device's own event.
    """

    enable_timing: bool
    blocking: bool
    interprocess: bool

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        *,
        device_type: Any = None,
        _handle: bytes | None = None,
    ) -> None:
        given = zip((enable_timing, blocking, interprocess), kinds.FLAGS, strict=True)
        wanted: Any = tuple(conform(value, bool, name) for value, name in given)
        self._kind, device = kinds.choose(device_type)
        self.device: str = DeviceName(device)
        self.device_type = self._kind.name
        self.rank, self.local_rank = _core.ranks()
        flags = kinds.granted_flags(self._kind, wanted)
        vars(self).update(flags)
        self._recorded = _handle is not None
        if _handle is None:
            self.event = self._kind.make_event(device, **{name: flags[name] for name in self._kind.flags})
        elif self._kind.open_event is None:
            raise ValueError(f"{self.device_type} events cannot cross processes")
        else:
            self.event = self._kind.open_event(device, _handle, self.blocking)

    @staticmethod
    def from_ipc_handle(device: Any, handle: bytes, *, blocking: bool = False) -> "Event":
        """The event behind a handle from another process, whose own event must still exist."""
        if not isinstance(handle, bytes):
            raise TypeError(f"handle must be the bytes from ipc_handle, not {handle!r:.80}")
        return Event(blocking=blocking, interprocess=True, device_type=device, _handle=handle)

    def record(self, stream: Any = None) -> None:
        """Marks the work queued so far on `stream`, or on the current one. It replaces the earlier mark."""
        device = str(getattr(stream, "device", self.device))
        if device not in (self.device, self.device_type):
            raise ValueError(f"an event on {self.device} cannot be recorded on a stream on {device}")
        self.event.record(*self._stream(stream))
        self._recorded = True

    def wait(self, stream: Any = None) -> None:
        """Holds back the later work of `stream`, or of the current one, and not the caller.

        The work of a CPU stream of PyTorch's runs in the caller, so with one of those the caller waits.
        """
        self.event.wait(*self._stream(stream))

    def query(self) -> bool:
        """Whether the mark has been reached. An event that was never recorded counts as finished."""
        return self._is_unused() or bool(self.event.query())

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the mark. After `timeout` seconds it raises TimeoutError."""
        seconds = checked_timeout(timeout)
        if isinstance(self.event, CpuEvent):
            self.event.synchronize(seconds)
        elif self._is_unused():
            return
        # After its own `synchronize`, an MPS event's `elapsed_time` may wait for ever.
        elif seconds is not None or self.device_type == "mps":
            kinds.poll(self.event, seconds)
        else:
            self.event.synchronize()

    def elapsed_time(self, end_event: "Event") -> float:
        """The milliseconds from this event to `end_event`.

        Raises:
            ValueError: Either lacks `enable_timing` or was never recorded.
            RuntimeError: Either is unfinished.
        """
        if not isinstance(end_event, Event):
            raise TypeError(f"end_event must be a holdall.Event, not {end_event!r:.80}")
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("elapsed_time needs enable_timing on both events")
        if not (self._recorded and end_event._recorded):
            raise ValueError("elapsed_time needs both events to have been recorded")
        if self.device != end_event.device:
            raise ValueError(f"elapsed_time needs one device, not {self.device} and {end_event.device}")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time needs both events to have finished; synchronize")
        return float(self.event.elapsed_time(end_event.event))

    def ipc_handle(self) -> bytes:
        """What another process needs for `from_ipc_handle`."""
        if not self.interprocess:
            raise ValueError("ipc_handle needs an event with interprocess")
        return bytes(self.event.ipc_handle())

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.interprocess:
            raise TypeError("only an event with interprocess can be pickled or copied")
        return _reopen, (self.device, self.ipc_handle(), self.blocking)

    def __repr__(self) -> str:
        flags = "".join(f", {name}" for name in kinds.FLAGS if getattr(self, name))
        return f"<holdall.Event {self.device}, rank {self.rank}{flags}>"

    def _is_unused(self) -> bool:
        return not self._recorded and not self.interprocess

    def _stream(self, stream: Any) -> tuple[Any, ...]:
        if stream is None and self._kind.current_stream is not None:
            stream = self._kind.current_stream(str(self.device))
        return () if stream is None else (stream,)


def get_default_event(
    device_type: Any = None, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
) -> Event:
    """An event for a kind of device.

    Args:
        device_type: "cpu", "cuda", "xpu", "mps", "opencl" or a registered kind, perhaps with an index, or a
            torch.device. None means the variable TORCH_DEVICE, or else the first of xpu, cuda, mps and cpu
            that is present; PyTorch is asked only if it has been imported. A known but absent kind gives a
            CPU event, with one warning. An unknown one raises ValueError.
        enable_timing, blocking, interprocess: As for `Event`.
    """
    return Event(enable_timing, blocking, interprocess, device_type=device_type)


def _reopen(device: str, handle: bytes, blocking: bool) -> Event:
    return Event.from_ipc_handle(device, handle, blocking=blocking)
