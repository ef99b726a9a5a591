"""Short ways to ask a deployment something."""

import json

import httpx

from aacp_client.errors import SignerError
from aacp_signer.config import load_config
from aacp_signer.store.store import Store

QUICK = {"service": {"workers": 1, "tick": "100ms"}}


def succeeds(deployment, *args):
    result = deployment.cli(*args)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def fails(deployment, *args):
    result = deployment.cli(*args)
    assert result.returncode != 0 and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stderr


def refusal(call, *args, **kwargs):
    """The reason for which a call is refused, or None."""
    try:
        call(*args, **kwargs)
    except SignerError as error:
        return error.reason
    return None


def problem(deployment):
    """Why the replica is not ready to sign: "" if it is ready, or not listening yet."""
    try:
        return httpx.get(f"{deployment.ops_url}/readyz", trust_env=False).json()["problem"] or ""
    except httpx.TransportError:
        return ""


def open_store(deployment):
    return Store.open(load_config(deployment.config))


def audited(deployment, name="export", since=()):
    """Export and verify the log, and return its entries."""
    directory = deployment.dir / name
    succeeds(deployment, "audit", "export", "--out", directory)
    succeeds(deployment, "audit", "verify", directory, *(f"--since={path}" for path in since))
    with (directory / "entries.jsonl").open("rb") as lines:
        return [json.loads(line)["entry"] for line in lines]
