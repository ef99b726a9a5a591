"""Finds the benchmark's programs, and compiles its two C files."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from bench.measure import SkippedError

BUILD = Path(__file__).resolve().parent.parent / "build"
COMMAND = Path(sys.executable).with_name("aacp-signer")
TOKEN_LATENCY = 0.005


def program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path=BUILD / "tools" / "bin"):
        return found
    raise SkippedError(f"{name} is not installed; `make bench` installs it where it can")


def output_of(*command: str | Path | int) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed with status {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def _compile(source: str, target: Path, *options: str) -> Path:
    output_of(program("cc"), "-O2", "-Wall", "-o", target, Path(__file__).with_name(source), *options)
    return target


@functools.cache
def unary_client(directory: Path) -> Path:
    return _compile("unary.c", directory / "unary", "-lnghttp2", "-lssl", "-lcrypto")


def slow_module(directory: Path, real_module: Path) -> Path:
    settings = (f'-DREAL_MODULE="{real_module}"', f"-DLATENCY_NS={round(TOKEN_LATENCY * 1e9)}")
    options = ("-shared", "-fPIC", "-I/usr/include/p11-kit-1", *settings, "-ldl")
    return _compile("slow_token.c", directory / "slow_token.so", *options)
