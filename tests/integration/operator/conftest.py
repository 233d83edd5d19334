import os

import pytest
from lab.proxies import microsocks, tinyproxy
from lab.workstation import Operator


@pytest.fixture
def operator(_light_lab, tmp_path, monkeypatch):
    """An operator with an empty home and no proxy variables. These tests leave the lab as they found it."""
    for name in set(os.environ) - set(_light_lab.environment()):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return Operator(_light_lab, tmp_path)


@pytest.fixture(scope="package", autouse=True)
def _healthy(_light_lab):
    _light_lab.reset()


@pytest.fixture(scope="package")
def http_proxy(_light_lab, tmp_path_factory):
    with tinyproxy(tmp_path_factory.mktemp("proxy"), "127.0.0.4", _light_lab.reserve_port()) as proxy:
        yield proxy


@pytest.fixture(scope="package")
def socks_proxy(_light_lab, tmp_path_factory):
    with microsocks(tmp_path_factory.mktemp("proxy"), "127.0.0.4", _light_lab.reserve_port()) as proxy:
        yield proxy
