"""The peer: Vault Transit on loopback with TLS, raft storage and a file audit log, driven by h2load."""

import base64
import json
import re
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from aacp_signer.dev.directory import free_ports
from bench import inputs
from bench.measure import Load, Sample
from bench.native import output_of, program

_START_SECONDS = 60
_STREAMS = 64
_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


class Vault:
    def __init__(self, directory: Path, http: httpx.Client) -> None:
        self._directory = directory
        self._http = http

    def set_up(self) -> None:
        self._wait_for("sys/init")
        secrets = self._post("sys/init", secret_shares=1, secret_threshold=1)
        self._post("sys/unseal", key=secrets["keys"][0])
        self._http.headers["X-Vault-Token"] = secrets["root_token"]
        self._wait_for("sys/health")
        self._post("sys/audit/file", type="file", options={"file_path": str(self._directory / "audit.log")})
        self._post("sys/mounts/transit", type="transit")
        self._post("transit/keys/bench", type="ecdsa-p256")

    def _wait_for(self, path: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self._http.get(path).status_code == 200:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"Vault did not start: {(self._directory / 'vault.log').read_text()[-2000:]}")

    def _post(self, path: str, **body: object) -> Any:
        response = self._http.post(path, json=body).raise_for_status()
        return response.json() if response.content else None

    def load(self, in_flight: int, batch_size: int = 1) -> Load:
        """Signatures over descriptors. Vault keeps no replay state, so one body serves every request."""
        items = [
            {"input": base64.b64encode(a.descriptor.canonical).decode()}
            for a in inputs.some_actions(batch_size)
        ]
        body: dict[str, Any] = items[0] if batch_size == 1 else {"batch_input": items}
        # A batch is answered with 200 even if its items fail.
        reply = self._post("transit/sign/bench", **body)["data"]
        if not all(result.get("signature") for result in reply.get("batch_results", [reply])):
            raise RuntimeError(f"Vault did not sign: {reply}")
        body_file = self._directory / f"body-{batch_size}.json"
        body_file.write_text(json.dumps(body))
        return lambda count: self._h2load(count // batch_size, in_flight, body_file)

    def _h2load(self, requests: int, in_flight: int, body: Path) -> Sample:
        log = self._directory / "h2load.tsv"
        log.write_text("")
        connections = max(in_flight // _STREAMS, 1)
        report = output_of(
            program("h2load"),
            *("-n", requests, "-c", connections, "-m", in_flight // connections, "-d", body),
            *("-H", f"X-Vault-Token: {self._http.headers['X-Vault-Token']}"),
            *(("--log-file", log) if in_flight == 1 else ()),
            f"{self._http.base_url}transit/sign/bench",
        )
        took = re.search(r"finished in ([\d.]+)(\w+),", report)
        if not took or f"status codes: {requests} 2xx" not in report:
            raise RuntimeError(f"Vault did not answer every request: {report}")
        latencies = [int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()]
        return Sample(float(took[1]) * _UNITS[took[2]], latencies)


@contextmanager
def running_vault(directory: Path, ca: Path, certificate: Path, key: Path) -> Iterator[Vault]:
    command = [program("vault"), "server", f"-config={directory / 'vault.json'}"]
    address, cluster = (f"127.0.0.1:{port}" for port in free_ports(2))
    listener = {
        "address": address,
        "cluster_address": cluster,
        "tls_cert_file": str(certificate),
        "tls_key_file": str(key),
    }
    config = {
        "storage": {"raft": {"path": str(directory), "node_id": "bench"}},
        "listener": {"tcp": listener},
        "api_addr": f"https://{address}",
        "cluster_addr": f"https://{cluster}",
        "disable_mlock": True,
    }
    directory.mkdir()
    (directory / "vault.json").write_text(json.dumps(config))
    trust = ssl.create_default_context(cafile=ca)
    with (
        open(directory / "vault.log", "wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"https://{address}/v1/", verify=trust, trust_env=False, timeout=60) as http,
    ):
        try:
            vault = Vault(directory, http)
            vault.set_up()
            yield vault
        finally:
            process.kill()
