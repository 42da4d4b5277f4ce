"""Holds 5,000 streams and 1,000 lock waiters, and checks the server's peak memory. It needs Linux."""

import asyncio
import json
import re
import resource
import time
from pathlib import Path

from served import TOKEN, served

STREAMS, WAITERS, MOST_MEGABYTES = 5000, 1000, 256
# Long enough for heartbeats, and for the waiters to renew their places.
HOLD_SECONDS = 25


async def send(server, line, body=""):
    reader, writer = await asyncio.open_connection(*server.address.split(":"))
    head = f"{line} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    return reader, writer


async def reply(connection):
    head, body = (await connection[0].read()).split(b"\r\n\r\n", 1)
    connection[1].close()
    assert b" 200 " in head, (head, body)
    return body.decode()


async def post(server, route, request):
    return await send(server, f"POST /v1/kv/{route}", json.dumps(request))


async def take_turn(server, waiter):
    grant = json.loads(await reply(waiter))
    assert grant.get("state") == "idle", grant
    await reply(await post(server, "locks/release", {"lease": grant["lease"]}))
    return grant["token"]


def megabytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


async def check(server):
    streams = []
    for _ in range(STREAMS):
        streams.append(await send(server, "GET /v1/kv/events"))
        await streams[-1][0].readuntil(b"\nid: ")
    print(f"{STREAMS} streams: {megabytes(server, 'VmRSS'):.0f} MB")
    held = json.loads(await reply(await post(server, "locks/acquire", {"name": "job", "ttl": "1h"})))
    waiters = []
    for _ in range(WAITERS):
        waiters.append(await post(server, "locks/acquire", {"name": "job", "wait": "1h"}))
        await asyncio.sleep(0.01)
    await asyncio.sleep(HOLD_SECONDS)
    metrics = await reply(await send(server, "GET /metrics"))
    assert f"kv_server_streams {STREAMS}\n" in metrics, metrics
    assert f"kv_server_lock_waits {WAITERS}\n" in metrics, metrics
    print(f"and {WAITERS} waiters: {megabytes(server, 'VmRSS'):.0f} MB")

    started = time.monotonic()
    await reply(await send(server, "PUT /v1/kv/keys/news", "x" * 200))
    for reader, _ in streams:
        await reader.readuntil(b'"key":"news"')
    print(f"every stream had a write after {time.monotonic() - started:.1f} s")

    started = time.monotonic()
    await reply(await post(server, "locks/release", {"lease": held["lease"]}))
    tokens = await asyncio.gather(*(take_turn(server, waiter) for waiter in waiters))
    assert len(set(tokens)) == WAITERS
    print(f"every waiter had the lock after {time.monotonic() - started:.1f} s")
    peak = megabytes(server, "VmHWM")
    print(f"peak: {peak:.0f} MB")
    assert peak < MOST_MEGABYTES


_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
with served() as server:
    asyncio.run(asyncio.wait_for(check(server), 1800))
