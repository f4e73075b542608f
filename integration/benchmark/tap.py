"""A relay on loopback that notes each request, and changes nothing but the credentials."""

import asyncio
import re
import threading
import time
from contextlib import suppress
from typing import NamedTuple

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/\S*) HTTP/1\.1\r\n")


class Request(NamedTuple):
    time: float
    method: str
    path: str

    @property
    def is_for_the_lock(self):
        return "/leases" in self.path or self.path.partition("?")[0].endswith("/lock")


class Tap:
    """It listens on the network of the thread that makes it. kubectl sends no token without TLS, so it adds one.

    `delay` is the time of a round trip, in seconds. A new connection takes one, and one more for TLS.
    """

    def __init__(self, host, port, tls=None, token=None, delay=0.0):
        self._delay = delay
        self.requests = []
        self.most_connections = 0
        self._open = 0
        self._upstream = {"host": host, "port": port, "ssl": tls}
        self._header = f"Authorization: Bearer {token}\r\n".encode() if token else b""
        listening = threading.Event()
        threading.Thread(target=lambda: asyncio.run(self._serve(listening)), daemon=True).start()
        listening.wait()

    def close(self):
        self._loop.call_soon_threadsafe(self._closed.set)

    async def _serve(self, listening):
        self._loop, self._closed = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0, backlog=512)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await self._closed.wait()
        server.close()

    async def _relay(self, from_client, to_client):
        self._open += 1
        self.most_connections = max(self.most_connections, self._open)
        with suppress(OSError, asyncio.CancelledError):
            await asyncio.sleep(self._delay * (2 if self._upstream["ssl"] else 1))
            from_server, to_server = await asyncio.open_connection(**self._upstream)
            await asyncio.gather(
                _copy(from_client, to_server, self._noted, self._delay / 2),
                _copy(from_server, to_client, bytes, self._delay / 2),
            )
        to_client.close()
        self._open -= 1

    def _noted(self, chunk):
        """No client here sends a request before it has the last answer, so each one starts a chunk."""
        if not (line := _REQUEST_LINE.match(chunk)):
            return chunk
        self.requests.append(Request(time.monotonic(), line[1].decode(), line[2].decode()))
        own = self._header * (b"\r\nAuthorization:" not in chunk)
        return line[0] + own + chunk[line.end() :]


async def _copy(reader, writer, seen, delay):
    """Each chunk is passed on `delay` after it came, so that the delays of a long answer do not add up."""
    chunks = asyncio.Queue()

    async def receive():
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                chunks.put_nowait((time.monotonic() + delay, seen(chunk)))
        chunks.put_nowait(None)

    receiving = asyncio.create_task(receive())
    try:
        while waiting := await chunks.get():
            due, chunk = waiting
            await asyncio.sleep(due - time.monotonic())
            writer.write(chunk)
            await writer.drain()
    finally:
        receiving.cancel()
        writer.close()
