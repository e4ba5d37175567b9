"""A fake chat service's websocket, with the simulated latency and the ways in which it can fail."""

import asyncio
import collections
import json
import struct
from time import perf_counter

from aiohttp import WSMsgType, web


class Socket:
    """The server's end of a websocket. It frames its own output, so that it can also send what no library would."""

    def __init__(self, chat, request):
        self.chat = chat
        self.request = request
        self.ready = False
        self.open = True
        self.silent = False
        self._transport = request.transport
        self._in_flight = collections.deque()

    def opened(self):
        """The handshake is done."""

    def received(self, text):
        """The client sent a data frame."""

    def closed(self, code):
        """The connection is over; `code` is that of the client's close frame, if one arrived."""

    @property
    def live(self):
        return self.open and not self.silent

    async def serve(self):
        websocket = web.WebSocketResponse(autoping=False, autoclose=False, compress=False)
        await websocket.prepare(self.request)
        self.chat.sockets.append(self)
        code = None
        try:
            self.opened()
            self.chat.changed()
            code = await self._read(websocket)
        finally:
            self.open = False
            self._transport.close()
            self.closed(code)
            self.chat.forget(self)
        return websocket

    def send(self, payload, about=None):
        """Send JSON; `about` is the message or interaction whose delivery this is."""
        if self.live:
            self._later(_frame(WSMsgType.TEXT, json.dumps(payload, ensure_ascii=False).encode()), about)

    def close(self, code=None):
        """Send a close frame, with no status if there is no code, and give the client a moment to answer it."""
        if self.open:
            self.open = False
            self._later(_frame(WSMsgType.CLOSE, struct.pack("!H", code) if code else b""))
            asyncio.get_running_loop().call_later(self.chat.latency_s + 1, self._transport.close)

    def drop(self, last_bytes=b""):
        self.open = False
        self._write(last_bytes)
        self._transport.close()

    def cut_mid_frame(self):
        self.drop(_frame(WSMsgType.TEXT, json.dumps({"never": "finished" * 40}).encode())[:100])

    async def _read(self, websocket):
        while True:
            frame = await websocket.receive()
            if frame.type is WSMsgType.CLOSE:
                self._write(_frame(WSMsgType.CLOSE, b"") if self.open else b"")
                return None if self.silent else frame.data
            if frame.type in (WSMsgType.CLOSING, WSMsgType.CLOSED, WSMsgType.ERROR):
                return None
            if self.live and frame.type is WSMsgType.PING:
                self._later(_frame(WSMsgType.PONG, bytes(frame.data)))
            elif self.live and frame.type is not WSMsgType.PONG:
                self.received(frame.data)
                self.chat.changed()

    def _later(self, data, about=None):
        if not self.chat.latency_s:
            self._write(data, about)
            return
        # Timers with equal deadlines may fire in any order, so each one takes the oldest frame.
        self._in_flight.append((data, about))
        asyncio.get_running_loop().call_later(self.chat.latency_s / 2, self._arrive)

    def _arrive(self):
        self._write(*self._in_flight.popleft())
        self.chat.changed()

    def _write(self, data, about=None):
        if self.silent or self._transport.is_closing():
            return
        if about and about.delivered_at is None:
            about.delivered_at = perf_counter()
        self._transport.write(data)


def _frame(opcode, payload):
    size = len(payload)
    if size < 126:
        return struct.pack("!BB", 0x80 | opcode, size) + payload
    if size < 1 << 16:
        return struct.pack("!BBH", 0x80 | opcode, 126, size) + payload
    return struct.pack("!BBQ", 0x80 | opcode, 127, size) + payload
