"""Publication of an object's latest state to its copies in other processes on the same machine."""

import atexit
import hmac
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from farkle_env._utils.files import write_atomically

_DIGEST_BYTES = 32


@dataclass
class _Channel:
    """A file that one process writes. The HMAC rejects a file that another user creates after that process exits."""

    writer_pid: int
    path: Path
    key: bytes
    last_digest: bytes = b""


class Broadcast:
    """Delivers the latest message of this object to every pickled or forked copy of it in another process.

    Attributes:
        upstream_channels: The channels of the objects that this one was copied from. Empty in an original.
    """

    def __init__(self) -> None:
        self.upstream_channels: list[_Channel] = []
        self._channel: _Channel | None = None
        _INSTANCES.add(self)

    @property
    def has_copies(self) -> bool:
        """Whether this object has been pickled or its process has forked."""
        return self._channel is not None

    def publish(self, message: bytes) -> None:
        """Replace the message that the copies receive."""
        channel = self._open_channel()
        if not channel.path.parent.exists():
            channel.path.parent.mkdir(mode=0o700)
            atexit.register(_delete_channel, channel)
        channel.last_digest = hmac.digest(channel.key, message, "sha256")
        write_atomically(channel.path, channel.last_digest + message)

    def receive(self) -> bytes | None:
        """Return a message that has not been received yet, or None."""
        for channel in self.upstream_channels:
            try:
                with channel.path.open("rb") as file:
                    if (digest := file.read(_DIGEST_BYTES)) == channel.last_digest:
                        continue
                    message = file.read()
            except FileNotFoundError:  # nothing is published, or the writer has exited
                continue
            if hmac.compare_digest(digest, hmac.digest(channel.key, message, "sha256")):
                channel.last_digest = digest
                return message
        return None

    def _open_channel(self) -> _Channel:
        if self._channel is None:
            path = Path(tempfile.gettempdir(), f"farkle-{os.urandom(16).hex()}", "message")
            self._channel = _Channel(os.getpid(), path, os.urandom(_DIGEST_BYTES))
        return self._channel

    def __getstate__(self) -> list[_Channel]:
        return [*self.upstream_channels, self._open_channel()]

    def __setstate__(self, channels: list[_Channel]) -> None:
        # A copy that is unpickled in the writer's own process is an independent snapshot.
        self.upstream_channels = [channel for channel in channels if channel.writer_pid != os.getpid()]
        self._channel = None
        _INSTANCES.add(self)


_INSTANCES: weakref.WeakSet[Broadcast] = weakref.WeakSet()


def _delete_channel(channel: _Channel) -> None:
    if channel.writer_pid == os.getpid():  # a forked child inherits the exit handlers
        shutil.rmtree(channel.path.parent, ignore_errors=True)


def _open_channels() -> None:
    for broadcast in list(_INSTANCES):
        broadcast._open_channel()


def _subscribe_to_parent() -> None:
    for broadcast in list(_INSTANCES):
        broadcast.__setstate__(broadcast.__getstate__())


if hasattr(os, "fork"):
    os.register_at_fork(before=_open_channels, after_in_child=_subscribe_to_parent)
