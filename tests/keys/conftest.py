import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest

from tests.keys.world import World


@pytest.fixture
def make_world(tmp_path, cleanup, monkeypatch):
    """Whatever a test does to its world, the log must pass the auditor's rules afterwards."""
    # A crash here is an exception, which loses no write, so the anchor need not wait for the disk.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def make(settings=None, **options):
        world = cleanup.enter_context(closing(World(tmp_path, settings, **options)))
        cleanup.callback(world.entries)
        return world

    return make


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def elsewhere():
    """Calls functions in one other process. A PKCS#11 module reads its configuration once in a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda function, *args: process.submit(function, *args).result()
