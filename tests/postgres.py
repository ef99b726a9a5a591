"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from aacp_signer.dev.directory import free_ports


def program_directory():
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(path.split("/")[4]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    assert initdb, "PostgreSQL is not installed; `make test` installs it"
    return Path(initdb).resolve().parent


class PostgresServer:
    def __init__(self):
        # Not under pytest's directory, which the postgres user cannot enter.
        self.dir = Path(tempfile.mkdtemp(prefix="aacp-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.dir, self._user)
        (self.port,) = free_ports(1)
        self.run(
            "initdb", "--no-sync", "--auth=trust", "--username=aacp", "--encoding=UTF8", "--locale=C", "data"
        )
        self.start()

    def run(self, program, *args):
        command = [program_directory() / program, *args]
        if self._user:
            # subprocess's own `user` needs a true fork, which can crash while gRPC's threads are busy.
            command = ["setpriv", "--reuid", self._user, *command]
        return subprocess.run(command, cwd=self.dir, check=True, capture_output=True, text=True)

    def start(self):
        options = (
            f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300"
        )
        self.run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self.run("pg_ctl", "stop", "--wait", "-D", "data", "-m", mode)

    def url(self, database):
        return f"postgresql://aacp@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def close(self):
        if (self.dir / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.dir)
