"""Checks the server against its own OpenAPI document, with schemathesis."""

import subprocess
import sys
from pathlib import Path

from served import TOKEN, served

with served() as server:
    command = [Path(sys.executable).with_name("schemathesis")]
    command += ["--config-file", Path(__file__).with_name("schemathesis.toml"), "run"]
    command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"]
    subprocess.run(command + sys.argv[1:], cwd=server.folder, check=True)
