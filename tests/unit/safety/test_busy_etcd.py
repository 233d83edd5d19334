"""etcd's /health fails whenever one read is slow, so a single failure is no fault."""

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_survey import HEALTH, probe_each
from lab.bystanders import server
from lab.system import run, write

ADDRESS = "127.0.0.87:32379"


@pytest.mark.parametrize(("statuses", "seconds", "expected"), [([503, 200], 30, 200), ([503] * 50, 3, 503)])
def test_only_a_failure_that_lasts_is_kept(tmp_path, statuses, seconds, expected):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=etcd"
    write(tmp_path / "etcd.pem", run(*request.split(), "-keyout", "/dev/stdout"))
    answers = iter(statuses)

    def answer(connection):
        connection.recv(1 << 16)
        connection.sendall(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % next(answers))

    with server(ADDRESS, answer, tmp_path / "etcd.pem"):
        (result,) = probe_each([f"https://{ADDRESS}"], [], HEALTH, seconds).values()
    assert [attempt["status"] for attempt in result["attempts"]] == [expected]
