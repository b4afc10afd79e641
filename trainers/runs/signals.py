"""Defers signal handling to the end of a training round."""

import signal
import threading
from contextlib import ExitStack
from types import FrameType
from typing import Any, Self


class DeferredSignals(ExitStack):
    """Defers SIGINT, SIGTERM and a job scheduler's SIGUSR1/2, so that a run can checkpoint first.

    A second Ctrl-C interrupts at once.
    """

    def __enter__(self) -> Self:
        self.pending: list[int] = []
        self.handlers: dict[int, Any] = {}
        for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
            signal_number = getattr(signal, name, None)
            if signal_number is None or threading.current_thread() is not threading.main_thread():
                continue
            handler = signal.getsignal(signal_number)
            if callable(handler) or (handler is signal.SIG_DFL and "USR" not in name):
                self.handlers[signal_number] = signal.signal(signal_number, self._record_signal)
                self.callback(signal.signal, signal_number, handler)
        return self

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if signal_number == signal.SIGINT and signal_number in self.pending:
            raise KeyboardInterrupt
        self.pending.append(signal_number)

    def deliver(self, message: str) -> None:
        """Call each pending signal's original handler, or exit with ``message`` if it has none."""
        while self.pending:
            signal_number = self.pending.pop(0)
            handler = self.handlers[signal_number]
            if handler in (signal.SIG_DFL, signal.default_int_handler):
                raise SystemExit(message)
            handler(signal_number, None)
