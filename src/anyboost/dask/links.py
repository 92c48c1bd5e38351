"""Direct connections between the workers of one fit, as Dask comms with the worker's security.

They live on an event loop that the training thread turns itself, so a swap wakes no other thread.
Both ends know the size of each message, so the bytes go straight onto the comm's stream: wrapping
a histogram in a Dask message costs several times as much as sending it.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect, get_address_host, listen, parse_address, unparse_host_port

SECONDS_BETWEEN_CHECKS = 0.25
_SECONDS_AWAKE = 0.001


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
        self._streams: dict[int, Any] = {}
        self._listener: Any = None
        self._loop = asyncio.new_event_loop()
        self._loop.call_soon(self._check)

    def listen(self) -> str:
        """The address at which the others can reach this shard."""
        return self._run(self._listen())

    def connect(self, addresses: Sequence[str]) -> None:
        self._run(self._connect(addresses))

    def swap(self, peer: int, outgoing: memoryview, incoming: memoryview) -> None:
        self._run(self._swap(self._streams[peer], outgoing, incoming))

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
        """On the worker's own interface, and known to the others by the worker's own name."""
        worker = self._worker
        scheme, _ = parse_address(worker.address)
        own = known = "127.0.0.1"
        if scheme != "inproc":
            own, known = map(get_address_host, (worker.listener.listen_address, worker.address))
        secure = scheme in ("tls", "wss") or worker.security.require_encryption
        scheme, security = "tls" if secure else "tcp", worker.security.get_listen_args("worker")
        place = f"{scheme}://{unparse_host_port(own, 0)}"
        self._listener = await listen(place, self._greet, **security)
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

    def _adopt(self, peer: int, comm: Any) -> None:
        self._comms[peer], self._streams[peer] = comm, comm.stream
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # A busy peer reads nothing for as long as it likes. The scheduler notices a dead one.
            comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

    async def _swap(self, stream: Any, outgoing: memoryview, incoming: memoryview) -> None:
        written, read = stream.write(outgoing), stream.read_into(incoming)
        # Waking a core that has gone idle takes longer than most waits do.
        deadline = time.perf_counter() + _SECONDS_AWAKE
        while not read.done() and time.perf_counter() < deadline:
            await asyncio.sleep(0)
        await read
        await written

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
