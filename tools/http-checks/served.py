"""Starts `kv serve` on a free loopback port, with a home of its own."""

import contextlib
import dataclasses
import os
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

KV = os.environ["KV_PROGRAM"]
TOKEN = secrets.token_hex(16)
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    address: str
    folder: Path

    @property
    def url(self):
        return f"http://{self.address}"


def until(what, holds, patience=300):
    deadline = time.monotonic() + patience
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def served(*options):
    """Fails unless the server ends cleanly on TERM, without a panic."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [KV, "serve", "--listen", "127.0.0.1:0", *options],
                env={"HOME": folder, "KV_SERVE_TOKEN": TOKEN},
                stderr=output,
            )
        try:
            until("the server's first line", lambda: "\n" in log.read_text())
            first = log.read_text().splitlines()[0]
            assert first.startswith("listening on http://"), first
            yield Server(process, first.split("//")[1], Path(folder))
            process.terminate()
            assert process.wait(60) == 0 and "panicked" not in log.read_text(), log.read_text()
        finally:
            process.kill()
