"""Real deployments for tests: SoftHSM, mutual TLS, and the service as a process of its own."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import httpx
import tomli_w

from aacp_client.profile import load_profile
from aacp_client.signer import AsyncSignerClient, SignerClient
from aacp_signer.config import load_config
from aacp_signer.dev import directory as dev
from aacp_signer.dev import pki
from aacp_signer.files import write_durably

EXECUTABLE = str(Path(sys.executable).with_name("aacp-signer"))
_MAKE_KEYS = (
    "import sys, pathlib; from aacp_signer.dev.directory import make_keys;"
    "make_keys(pathlib.Path(sys.argv[1]))"
)


def eventually(condition, timeout=60, interval=0.05):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true"
        time.sleep(interval)
    return value


def merged(settings, changes):
    """Tables merge, None removes a key, and anything else replaces."""
    result = dict(settings)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


class Deployment:
    """A development directory, and one replica that runs on it. Issuers without a `url` get one."""

    def __init__(self, directory, settings=None, *, config=None):
        self.dir = Path(directory)
        self.env = {}
        self.process = None
        self.profile = self.dir / "profile.toml"
        if config is not None:
            self.config = config
            return
        self.dir.mkdir(parents=True, exist_ok=True)
        self.config = dev.write_files(self.dir, {"grpc": 0, "http": 0, "ops": 0})
        self.configure(settings or {})
        made = subprocess.run([sys.executable, "-c", _MAKE_KEYS, self.config], capture_output=True, text=True)
        assert made.returncode == 0, made.stderr
        dev.write_profile(self.dir, load_config(self.config))

    @property
    def settings(self):
        return tomllib.loads(self.config.read_text(encoding="utf-8-sig"))

    def configure(self, changes):
        """Change the configuration file. A running service reloads it."""
        settings = merged(self.settings, changes)
        for name, issuer in settings["issuers"].items():
            issuer.setdefault("url", f"{self.http_url}/issuers/{name}")
        write_durably(self.config, tomli_w.dumps(settings).encode())

    def replica(self, name, changes=None):
        """Another replica of this deployment, with its own ports and anchor. It is not started."""
        ports = zip(("grpc", "http", "ops"), dev.free_ports(3), strict=True)
        own = {section: {"listen": f"127.0.0.1:{port}"} for section, port in ports}
        path = self.dir / f"{name}.toml"
        path.write_text(tomli_w.dumps(merged(self.settings, own | {"anchor_dir": f"anchor-{name}"})))
        replica = Deployment(self.dir, config=path)
        replica.configure(changes or {})
        replica.profile = self.write_profile(f"{name}-profile", {"addresses": [replica.address]})
        return replica

    def write_profile(self, name, changes):
        path = self.dir / f"{name}.toml"
        path.write_text(tomli_w.dumps(merged(tomllib.loads(self.profile.read_text()), changes)))
        return path

    def profile_for(self, name, *identities, ca=None, **options):
        """A profile with a new client certificate, from the deployment's CA unless another is given."""
        ca = ca or pki.Credential.load(self.dir / "tls", "ca")
        pki.new_client(ca, *identities, **options).save(self.dir / "tls", name)
        return self.write_profile(name, {"certificate": f"tls/{name}.pem", "key": f"tls/{name}-key.pem"})

    @property
    def address(self):
        return self.settings["grpc"]["listen"]

    @property
    def http_url(self):
        return f"http://{self.settings['http']['listen']}"

    @property
    def ops_url(self):
        return f"http://{self.settings['ops']['listen']}"

    @property
    def issuer_url(self):
        return self.settings["issuers"][dev.ISSUER]["url"]

    def client(self, profile=None, **options):
        return SignerClient(load_profile(profile or self.profile), **options)

    def async_client(self, profile=None, **options):
        return AsyncSignerClient(load_profile(profile or self.profile), **options)

    def start(self, *, wait=True):
        with open(self.config.with_suffix(".log"), "ab") as log:
            command = [EXECUTABLE, "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log_text()
            return self.ready() and self.ready("/readyz/keys")

        eventually(ready)

    def ready(self, path="/readyz"):
        try:
            return httpx.get(self.ops_url + path, trust_env=False, verify=False).status_code == 200
        except httpx.TransportError:
            return False

    def stop(self):
        """Drain the service, and return its exit status."""
        if self.process is None:
            return None
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def log_text(self):
        return self.config.with_suffix(".log").read_text()

    def cli(self, *args, input=None, timeout=120):
        """Run `aacp-signer` with this deployment's profile and configuration in the environment."""
        env = {"AACP_SIGNER_PROFILE": str(self.profile), "AACP_SIGNER_CONFIG": str(self.config)}
        command, env = [EXECUTABLE, *map(str, args)], os.environ | self.env | env
        return subprocess.run(
            command, input=input or "", capture_output=True, text=True, env=env, timeout=timeout
        )
