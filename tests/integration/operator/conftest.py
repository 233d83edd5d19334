import os

import pytest
from lab.proxies import microsocks, tinyproxy
from lab.workstation import Operator


@pytest.fixture
def operator(light, tmp_path, monkeypatch):
    """An operator with an empty home and no proxy variables."""
    for name in set(os.environ) - set(light.environment()):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return Operator(light, tmp_path)


@pytest.fixture(scope="module")
def http_proxy(_light_lab, tmp_path_factory):
    with tinyproxy(tmp_path_factory.mktemp("proxy"), "127.0.0.4", _light_lab.reserve_port()) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def socks_proxy(_light_lab, tmp_path_factory):
    with microsocks(tmp_path_factory.mktemp("proxy"), "127.0.0.4", _light_lab.reserve_port()) as proxy:
        yield proxy
