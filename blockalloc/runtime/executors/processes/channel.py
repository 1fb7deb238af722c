"""Framed messages over one socket. Each worker has its own, so a death mid-send can harm no other's."""

import fcntl
import os
import pickle
import socket
import sys
import termios
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from blockalloc.core.sharedfile import SharedFile, collecting, supplying
from blockalloc.runtime.executors.processes.sending import send_whole

_HEADER_BYTES = 8
_MAX_FILES = 64
_SHORT_BYTES = 1 << 16
_PROTOCOL = pickle.HIGHEST_PROTOCOL
_SEND_BUFFER_BYTES = 4 << 20  # lets a worker drop off a batch's output and carry on; the system may grant less


class Channel:
    """One end of a connection, which blocks or not as its socket does. The SharedFiles in a message go with it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self.socket = connection
        self._files: list[SharedFile] = []  # of the message that is arriving
        self._outbox: deque[tuple[memoryview, Sequence[SharedFile]]] = deque()
        self._sending = threading.RLock()  # any of a worker's threads may log
        self._in_send = False
        self._interjected: list[bytes] = []
        self._frame = bytearray(_HEADER_BYTES)
        self._filled = 0
        self._in_header = True

    @property
    def sending(self) -> bool:
        return bool(self._outbox)

    def send(self, *messages: Any) -> None:
        """Send messages together, so that the peer is woken once. `bytes` go as they are, uncopied if long."""
        with self._sending:
            short = b""
            for message in messages:
                body, files = (message, []) if type(message) is bytes else collecting(pickle.dumps, message, _PROTOCOL)
                header = len(body).to_bytes(_HEADER_BYTES, "little")
                if not files and len(body) < _SHORT_BYTES:
                    short += header + body
                    continue
                pieces = [(short, []), (header, files), (body, [])]
                self._outbox.extend((memoryview(piece), along) for piece, along in pieces if piece)
                short = b""
            if short:
                self._outbox.append((memoryview(short), []))
            self._in_send = True
            try:
                self.flush()
            finally:
                self._in_send = False
            while self._interjected:
                send_whole(self.socket.fileno(), self._interjected.pop(0))

    def interject(self, message: Any) -> None:
        """Send a whole message without files on a blocking socket, whatever exception may come meanwhile."""
        body = pickle.dumps(message, _PROTOCOL)
        frame = len(body).to_bytes(_HEADER_BYTES, "little") + body
        with self._sending:
            if self._in_send:  # a signal handler or a finaliser is logging
                self._interjected.append(frame)
            else:
                send_whole(self.socket.fileno(), frame)

    def unread_bytes(self) -> int:
        return int.from_bytes(fcntl.ioctl(self.socket, termios.FIONREAD, bytes(4)), sys.byteorder)

    def flush(self) -> None:
        """Send what the socket will take. If the peer is gone, receiving will say so."""
        flags = getattr(socket, "MSG_NOSIGNAL", 0)
        try:
            while self._outbox:
                piece, files = self._outbox[0]
                if not files:
                    sent = self.socket.send(piece, flags)
                else:
                    sent = socket.send_fds(self.socket, [piece], [file.fd for file in files], flags)
                self._outbox[0] = piece[sent:], []
                if sent == len(piece):
                    self._outbox.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox.clear()

    def receive(self) -> Any:
        """The next message. Raises BlockingIOError if it is not all here yet, and EOFError if it never will be."""
        frame = self.receive_bytes()
        files, self._files = self._files, []
        return supplying(files, pickle.loads, frame) if files else pickle.loads(frame)

    def receive_bytes(self) -> bytearray:
        while True:
            while self._filled < len(self._frame):
                self._read_some()
            frame, self._filled, self._in_header = self._frame, 0, not self._in_header
            self._frame = bytearray(_HEADER_BYTES if self._in_header else int.from_bytes(frame, "little"))
            if self._in_header:
                return frame

    def _read_some(self) -> None:
        try:
            if self._in_header:
                data, descriptors, _, _ = socket.recv_fds(self.socket, _HEADER_BYTES - self._filled, _MAX_FILES)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    self._files.append(SharedFile(descriptor))
                count = len(data)
                self._frame[self._filled : self._filled + count] = data
            else:
                count = self.socket.recv_into(memoryview(self._frame)[self._filled :])
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        self._filled += count
