"""Direct connections between the workers of one fit, as Dask comms with the worker's security.

They live on an event loop that the training thread turns itself, so a swap wakes no other thread.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect, listen, parse_address, unparse_host_port
from distributed.protocol import to_serialize

SECONDS_BETWEEN_CHECKS = 0.25
_OWN_FRAME = 1 << 20  # bytes; larger payloads are sent as they are, not copied into the message


class LinkLost(ConnectionError):
    """Another worker of the fit has gone or has failed, or the client has given up."""


class CommLinks:
    def __init__(
        self, worker: Worker, name: str, rank: int, size: int, wanted: Callable[[], bool]
    ) -> None:
        """Waiting ends with `LinkLost` once the fit is no longer `wanted`."""
        self.rank, self.size = rank, size
        self._worker, self._name, self._wanted = worker, name, wanted
        self._comms: dict[int, Comm] = {}
        self._listener: Any = None
        self._loop = asyncio.new_event_loop()
        self._loop.call_soon(self._check)

    def listen(self) -> str:
        """The address at which the others can reach this shard."""
        return self._run(self._listen())

    def connect(self, addresses: Sequence[str]) -> None:
        self._run(self._connect(addresses))

    def swap(self, peer: int, label: str, payload: bytes) -> tuple[str, bytes]:
        return self._run(self._swap(self._comms[peer], label, payload))

    def close(self) -> None:
        self._wanted = lambda: True
        self._run(self._close())
        self._loop.close()

    def _run(self, step: Coroutine[Any, Any, Any]) -> Any:
        try:
            return self._loop.run_until_complete(step)
        except (OSError, asyncio.CancelledError) as error:
            raise LinkLost(f"{self._worker.address} lost touch with the others: {error}") from error

    def _check(self) -> None:
        self._loop.call_later(SECONDS_BETWEEN_CHECKS, self._check)
        if not self._wanted():
            for task in asyncio.all_tasks(self._loop):
                task.cancel()

    async def _listen(self) -> str:
        # On the worker's own interface, and known to the others by the worker's own name.
        scheme, _ = parse_address(self._worker.address)
        own, known = (
            parse_address(address)[1].rpartition(":")[0].strip("[]")
            for address in (self._worker.listener.listen_address, self._worker.address)
        )
        place = "" if scheme == "inproc" else unparse_host_port(own, 0)
        security = self._worker.security.get_listen_args("worker")
        self._listener = await listen(f"{scheme}://{place}", self._greet, **security)
        if scheme == "inproc":
            return self._listener.contact_address
        return f"{scheme}://{unparse_host_port(known, self._listener.get_host_port()[1])}"

    async def _greet(self, comm: Comm) -> None:
        with contextlib.suppress(OSError):
            match await comm.read():
                case (self._name, int(peer)):
                    return self._adopt(peer, comm)
        comm.abort()

    async def _connect(self, addresses: Sequence[str]) -> None:
        for peer, address in enumerate(addresses[: self.rank]):
            self._adopt(peer, comm := await connect(address, **self._worker.connection_args))
            await comm.write((self._name, self.rank))
        while len(self._comms) < self.size - 1:
            await asyncio.sleep(0.001)
        await self._stop_listening()

    def _adopt(self, peer: int, comm: Comm) -> None:
        self._comms[peer], comm.allow_offload = comm, False
        if (stream := getattr(comm, "stream", None)) and hasattr(socket, "TCP_USER_TIMEOUT"):
            # A busy peer reads nothing for as long as it likes. The scheduler notices a dead one.
            stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

    async def _swap(self, comm: Comm, label: str, payload: bytes) -> tuple[str, bytes]:
        await comm.write((label, payload if len(payload) < _OWN_FRAME else to_serialize(payload)))
        answer = await comm.read()
        # `write` only queues, and nothing would move the queue once this loop stands still.
        if (stream := getattr(comm, "stream", None)) and stream.writing():
            await stream.write(b"")
        return answer

    async def _stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None and asyncio.iscoroutine(stopping := listener.stop()):
            await stopping

    async def _close(self) -> None:
        await self._stop_listening()
        for comm in self._comms.values():
            comm.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
