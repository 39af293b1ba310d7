"""A real server process under load from several clients, and the audit of what it acknowledged."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import count

import httpx

from instar_adapters.testing import Harness
from tests.support import warm

CONFIG = {"hub": {"topic": "hub"}, "server": {"auth": False, "port": 0}}
TOPICS = ("a", "b", "c")
SERVER = f"""
import os, sys, anyio
from instar_adapters import Instar
from instar_adapters.starlette import _server as server
from instar_adapters.stores import SQLiteStore

async def deliver(notice):
    await anyio.lowlevel.checkpoint()
    print(notice.data["threadId"], file=outbox, flush=True)

async def main(db):
    store = db if "://" in db else SQLiteStore(db, lock_timeout=0.2)
    async with Instar.open(store, config={CONFIG}, on_notice=deliver) as instar:
        with server.listen(instar.config.server) as listener:
            port = listener.getsockname()[1]
            await server.serve(instar, listener, lambda: print(port, os.getpid(), flush=True))

outbox = open(sys.argv[2], "a")
anyio.run(main, sys.argv[1], backend=sys.argv[3])
"""


class Load:
    """Clients that post messages and cause notices. Like a platform, they resend what failed."""

    def __init__(self, db, folder, topics=TOPICS, clients=4, notice_every=4):
        self.topics, self._clients, self._notice_every = topics, clients, notice_every
        self.db, self.outbox = str(db), folder / "outbox"
        self.acknowledged, self.statuses = set(), []
        self._unsure, self._numbers, self._crowds = [], count(), []
        self._progress = threading.Condition()

    @contextmanager
    def server(self, backend="asyncio"):
        """Gives the process's id. It is loaded until the block ends and is then killed."""
        command = [warm.python(), "-c", SERVER, self.db, self.outbox, backend]
        done = threading.Event()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            clients, pid = [], process.pid
            try:
                port, pid = map(int, process.stdout.readline().split())
                url = f"http://127.0.0.1:{port}"
                clients = [
                    threading.Thread(target=self._post, args=(url, done))
                    for _ in range(self._clients)
                ]
                self._crowds.append((done, clients))
                for client in clients:
                    client.start()
                yield pid
            finally:
                if process.poll() is None:
                    os.kill(pid, signal.SIGKILL)
                done.set()
                for client in clients:
                    client.join()

    @property
    def messages(self):
        """How many have been acknowledged. The other requests cause notices."""
        with self._progress:
            return sum(number % self._notice_every != 0 for number in self.acknowledged)

    def pause(self):
        """Stop all clients, and leave the servers running."""
        for done, clients in self._crowds:
            done.set()
            for client in clients:
                client.join()

    def wait_for(self, answers, *, ok=True):
        """Wait for so many more answers that are successes, or else failures."""
        start = len(self.statuses)

        def are_in():
            return sum((status < 300) == ok for status in self.statuses[start:]) >= answers

        with self._progress:
            assert self._progress.wait_for(are_in, 60)

    def _request(self, number):
        if number % self._notice_every == 0:
            body = {"threadId": str(number), "peer": "x"}
            return {"url": "/threadline/hub/conversations", "json": body}
        topic = self.topics[number % len(self.topics)]
        body = {"author": "user", "text": f"Rule {number} applies", "messageId": str(number)}
        return {"url": f"/topic-intent/{topic}/messages", "json": body}

    def _post(self, url, done):
        # It is plain HTTP, and loading certificates would take much of a short-lived server's time.
        with httpx.Client(base_url=url, timeout=60, verify=False) as client:
            while not done.is_set():
                with self._progress:
                    number = self._unsure.pop() if self._unsure else next(self._numbers)
                try:
                    status = client.post(**self._request(number)).status_code
                except httpx.TransportError:
                    self._unsure.append(number)
                    return
                with self._progress:
                    (self.acknowledged.add if status < 300 else self._unsure.append)(number)
                    self.statuses.append(status)
                    self._progress.notify_all()

    async def audit(self):
        """Start again once the leases have lapsed, and compare with what was acknowledged."""
        async with Harness.open(self.db, config=CONFIG, now=time.time() + 60) as kit:
            await kit.advance(hours=1)
            assert kit.store.tasks() == []
            await self.assert_all_there(kit.instar, [n.data["threadId"] for n in kit.notices])

    async def assert_all_there(self, instar, also_delivered=()):
        refs = [ref for topic in self.topics for ref in (await instar.topics.refs(topic)).refs]
        messages = [int(ref.text.split()[1]) for ref in refs]
        notices = map(int, [*self.outbox.read_text().split(), *also_delivered])
        assert self.acknowledged <= {*messages, *notices}
        assert {ref.confidence for ref in refs} == {0.4}
        turns = [
            (await instar.topics.telemetry(topic))["capture"]["turns_seen"] for topic in self.topics
        ]
        assert len(set(messages)) == len(messages) == sum(turns)
