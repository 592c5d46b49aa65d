"""Ending a request from outside, wherever LiteLLM is in it."""

import asyncio

# Long enough for LiteLLM to close the provider's connection undisturbed.
_REPEAT_SECONDS = 0.5


class Cancellable:
    """A block that `cancel` ends with no exception.

    LiteLLM swallows a cancellation at some of its awaits, as just after a stream's first chunk, so it is repeated.
    """

    def __init__(self) -> None:
        self.was_cancelled = False
        self._task: asyncio.Task[object] | None = None
        self._timer: asyncio.Handle | None = None
        self._count = 0

    def __enter__(self) -> None:
        self._task = asyncio.current_task()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        task, self._task = self._task, None
        if task and self._timer:
            self._timer.cancel()
            for _ours in range(self._count):
                task.uncancel()
            # The server may have cancelled the request too.
            self.was_cancelled = kind is asyncio.CancelledError and not task.cancelling()
        return self.was_cancelled

    def cancel(self) -> None:
        """Soon and not now, since the block itself may call it, and end before it next waits."""
        if self._task and not self._timer:
            self._timer = self._task.get_loop().call_soon(self._cancel, self._task)

    def _cancel(self, task: asyncio.Task[object]) -> None:
        self._count += task.cancel()
        self._timer = task.get_loop().call_later(_REPEAT_SECONDS, self._cancel, task)
