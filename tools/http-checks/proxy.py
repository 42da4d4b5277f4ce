"""Streams and lock waits, with curl and a standard client: directly, and through nginx.

nginx keeps its defaults, and so buffers replies, but for an idle timeout of 15 s in place of 60.
"""

import concurrent.futures
import contextlib
import json
import os
import socket
import subprocess
import time

import requests
import sseclient

from served import AUTHORIZATION, KV, TOKEN, served, until

IDLE_TIMEOUT = 15
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {
        listen %s;
        location / { proxy_pass %s; proxy_read_timeout %d; }
    }
}"""


@contextlib.contextmanager
def nginx(server):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    file = server.folder / "nginx.conf"
    file.write_text(CONFIGURATION % (f"127.0.0.1:{port}", server.url, IDLE_TIMEOUT))
    process = subprocess.Popen([os.environ["KV_NGINX"], "-p", server.folder, "-c", file])

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until("nginx", listens)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()


def check(address, bucket):
    root = f"http://{address}/v1/{bucket}"
    curl = ["curl", "-sSN", "--fail", "--noproxy", "*", "-H", f"Authorization: Bearer {TOKEN}"]
    kv = [KV, "--store", f"http://:{TOKEN}@{address}", "--bucket", bucket]
    session = requests.Session()
    session.trust_env = False
    session.headers.update(AUTHORIZATION)

    def start(*command):
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def follow(**headers):
        reply = session.get(f"{root}/events", headers=headers, stream=True, timeout=60)
        reply.raise_for_status()
        return sseclient.SSEClient(reply.iter_content(chunk_size=None)).events()

    lease = session.post(f"{root}/locks/acquire", json={"name": "job", "ttl": "1h"}).json()["lease"]
    standard = follow()
    with contextlib.ExitStack() as children:
        plain = start(*curl, f"{root}/events")
        own = start(*kv, "watch", "--json", "--count", "1")
        waiter = start(*curl, "-d", '{"name": "job", "wait": "10m"}', f"{root}/locks/acquire")
        for child in [plain, own, waiter]:
            children.callback(child.kill)
        assert plain.stdout.readline().startswith("id: ")
        assert own.stdout.readline().startswith("watching")

        # The silence is what is being tested.
        time.sleep(2 * IDLE_TIMEOUT + 5)
        for key in ["first", "second"]:
            session.put(f"{root}/keys/{key}", data="v").raise_for_status()
        event = next(standard)
        assert json.loads(event.data)["key"] == "first"
        assert json.loads(next(follow(**{"Last-Event-ID": event.id})).data)["key"] == "second"
        assert '"key":"first"' in next(line for line in plain.stdout if line.startswith("data: "))
        assert json.loads(own.stdout.readline())["key"] == "first"

        assert waiter.poll() is None, waiter.stdout.read()
        session.post(f"{root}/locks/release", json={"lease": lease}).raise_for_status()
        assert json.load(waiter.stdout)["state"] == "idle"
    return f"{bucket}: three streams and a lock wait outlasted {2 * IDLE_TIMEOUT + 5} s of silence"


with served() as server, nginx(server) as proxied, concurrent.futures.ThreadPoolExecutor() as pool:
    print(*pool.map(check, [server.address, proxied], ["directly", "through-nginx"]), sep="\n")
