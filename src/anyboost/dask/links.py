"""A worker's links during one fit: to the other workers, and to the client.

Workers connect point to point, over TCP or TLS. The connections are opened as Dask comms, with the
worker's security, on an event loop that the training thread runs itself. After that both ends know
the size of every message, so the bytes go straight through the comm's stream: a Dask message and an
iteration of the loop would cost several times as much as sending a histogram does.

Questions for the client go in a mailbox, from which the client fetches them by long polling.
"""

import asyncio
import contextlib
import os
import queue
import selectors
import socket
import time
from typing import Any

from distributed import Status, Worker, get_worker
from distributed.comm import Comm, addressing, connect, listen
from distributed.protocol import pickle

_SECONDS_BETWEEN_CHECKS = 0.25
_SPIN_SECONDS = 0.02  # outlasts the lag between workers, as waking an idle core is slow
_MAX_CHUNK_BYTES = 1 << 26  # bytes; TLS cannot take 2 GB at once
_yield_cpu = getattr(os, "sched_yield", lambda: time.sleep(0))
POLL_HANDLER = "anyboost_poll"
_LONG_POLL_SECONDS = 5.0

_open_links: dict[tuple[str, str], "Links"] = {}  # by the worker's address and the job's name


class WorkerLost(ConnectionError):
    """A worker has gone or has failed, or the client has given up. Another attempt may work."""


class Links:
    """One task's end of a full mesh of connections, and its mailbox for the client.

    Any wait ends with `WorkerLost` once the task is cancelled or its worker closes.
    """

    def __init__(self, name: str, rank: int, size: int) -> None:
        self.worker: Any = get_worker()
        self.rank, self.size = rank, size
        self.questions: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._name, self._task = name, self.worker.get_current_task()
        self._comms: dict[int, Any] = {}
        self._listener: Any = None
        self._loop = asyncio.SelectorEventLoop()  # Dask's comms need it; not Windows' default
        _open_links[self.worker.address, name] = self

    def ask(self, question: Any) -> Any:
        """Send a question to the client, and block until its answer comes."""
        self.worker.loop.add_callback(self.questions.put_nowait, pickle.dumps(question))
        while True:
            self._check()
            with contextlib.suppress(queue.Empty):
                return pickle.loads(self.answers.get(timeout=_SECONDS_BETWEEN_CHECKS))

    def connect(self) -> None:
        """Learn from the client where the others are, call the lower ranks, and accept the higher.

        No worker may send until all have returned from this, or an event loop would read its bytes.
        """
        task = self._loop.create_task(self._connect())
        try:
            while not task.done():
                self._check()
                self._loop.run_until_complete(asyncio.wait([task], timeout=_SECONDS_BETWEEN_CHECKS))
            task.result()
        except OSError as error:
            raise self._lost(error) from error

    def sendrecv(self, peer: int, outgoing: memoryview, incoming: memoryview) -> None:
        """Send bytes to a peer and fill `incoming` with the peer's, as MPI's Sendrecv does."""
        stream, last_progress = self._comms[peer].stream, time.perf_counter()
        try:
            if stream is None or stream.closed():
                raise ConnectionResetError("the connection was closed")
            while outgoing or incoming:
                try:
                    sent = stream.write_to_fd(outgoing[:_MAX_CHUNK_BYTES]) if outgoing else 0
                except BlockingIOError:
                    sent = 0
                received = stream.read_from_fd(incoming[:_MAX_CHUNK_BYTES]) if incoming else None
                if received == 0:
                    raise ConnectionResetError("the connection was closed")
                if sent or received:
                    outgoing, incoming = outgoing[sent:], incoming[received:]
                    last_progress = time.perf_counter()
                elif time.perf_counter() < last_progress + _SPIN_SECONDS:
                    _yield_cpu()
                else:
                    self._wait_for_socket(stream.socket, bool(outgoing), bool(incoming))
        except OSError as error:
            raise self._lost(error) from error

    def close(self) -> None:
        del _open_links[self.worker.address, self._name]
        self.worker.loop.add_callback(self.questions.put_nowait, None)
        self._loop.run_until_complete(self._close())
        self._loop.close()

    def _wait_for_socket(self, connection: socket.socket, writing: bool, reading: bool) -> None:
        with selectors.DefaultSelector() as selector:
            events = selectors.EVENT_WRITE * writing | selectors.EVENT_READ * reading
            selector.register(connection, events)
            selector.select(_SECONDS_BETWEEN_CHECKS)
        self._check()

    def _check(self) -> None:
        state = getattr(self.worker.state.tasks.get(self._task), "state", None)
        is_closing = self.worker.status in (Status.closing, Status.closed, Status.failed)
        if is_closing or state not in ("executing", "long-running"):
            raise WorkerLost("the client has given up")

    def _lost(self, error: OSError) -> WorkerLost:
        return WorkerLost(f"the worker {self.worker.address} lost touch with another ({error})")

    async def _listen(self) -> str:
        """Listen on the worker's own interface, and advertise the worker's own host name."""
        worker = self.worker
        scheme, _ = addressing.parse_address(worker.address)
        own = known = "127.0.0.1"
        if scheme != "inproc":
            own = addressing.get_address_host(worker.listener.listen_address)
            known = addressing.get_address_host(worker.address)
        secure = scheme in ("tls", "wss") or worker.security.require_encryption
        scheme, security = "tls" if secure else "tcp", worker.security.get_listen_args("worker")
        place = f"{scheme}://{addressing.unparse_host_port(own, 0)}"
        self._listener = await listen(place, self._accept, **security)
        port = self._listener.get_host_port()[1]
        return f"{scheme}://{addressing.unparse_host_port(known, port)}"

    async def _accept(self, comm: Comm) -> None:
        with contextlib.suppress(OSError):
            match await comm.read():
                case (self._name, int(peer)):
                    return self._register(peer, comm)
        comm.abort()

    async def _connect(self) -> None:
        addresses = self.ask(await self._listen())
        for peer, address in enumerate(addresses[: self.rank]):
            self._register(peer, comm := await connect(address, **self.worker.connection_args))
            await comm.write((self._name, self.rank))
        while len(self._comms) < self.size - 1:
            await asyncio.sleep(0.001)
        await self._stop_listening()

    def _register(self, peer: int, comm: Any) -> None:
        self._comms[peer] = comm
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # A busy peer reads nothing for as long as it likes. The scheduler notices a dead one.
            comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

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


def install_poll_handler(dask_worker: Worker) -> None:
    """Register the worker's RPC handler for polls. `Client.run` would log every one."""

    async def poll(name: str, answer: bytes | None, wait: bool) -> bytes | None:
        """Leave the answer to the last question and, with `wait`, bring back the next, if any."""
        if (links := _open_links.get((dask_worker.address, name))) is None:  # not yet, or no more
            await asyncio.sleep(0.01)
            return None
        if answer is not None:
            links.answers.put(answer)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONG_POLL_SECONDS):
                return await links.questions.get() if wait else None
        return None

    dask_worker.handlers[POLL_HANDLER] = poll
