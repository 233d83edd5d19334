"""Node-local proxies and hosts files, with the real nginx, haproxy and resolver."""

import pytest
from direct import job
from lab.bystanders import HAPROXY, NGINX, local_proxy, point_at, proxy_config
from lab.system import LabError, write
from support import dial, failing


def through_loopback(lab, node):
    """As kubespray's workers do. Its certificates have 127.0.0.1; the lab's do not, so another name is checked."""
    port = lab.reserve_port()
    point_at(lab, f"127.0.0.1:{port}", [node])
    lab.replace_in_file(
        node, "/etc/kubernetes/kubelet.conf", "    server:", "    tls-server-name: kubernetes\n    server:"
    )
    return port


def api_servers(lab):
    return [lab.api_server(node) for node in lab.control_plane]


def backends(lab, node):
    answers = [dial(lab, node) for _ in lab.control_plane]
    return [at for at in api_servers(lab) if any(at in answer for answer in answers)]


@pytest.mark.parametrize("path", [NGINX, HAPROXY])
def test_stale_upstreams_are_replaced_and_loaded(light, path):
    port = through_loopback(light, "w1")
    with local_proxy(light, "w1", path, port, [f"127.0.0.19:{light.bind_port}"]) as master:
        with pytest.raises(LabError):
            dial(light, "w1")
        run = job(light, "verify")
        assert failing(run) == [("local-proxy-upstreams", "w1")], run.output
        assert run.findings()[0]["expected"] == ", ".join(api_servers(light))

        run = job(light, "repair")
        assert (run.rc, run.findings()) == (0, []), run.output
        assert backends(light, "w1") == api_servers(light)
        assert master.poll() is None


@pytest.mark.parametrize(("live", "left"), [(HAPROXY, NGINX), (NGINX, HAPROXY)])
def test_after_a_switch_of_proxy_the_file_of_the_one_that_listens_is_judged(light, live, left):
    port, dead = through_loopback(light, "w1"), f"127.0.0.19:{light.bind_port}"
    with local_proxy(light, "w1", live, port, api_servers(light)):
        for text in (proxy_config(left, port, [dead]), "trunc"):
            write(light.path("w1", left), text)
            assert job(light, "verify").findings() == []

    leftover = proxy_config(left, port, api_servers(light))
    with local_proxy(light, "w1", live, port, [dead]):
        write(light.path("w1", left), leftover)
        with pytest.raises(LabError):
            dial(light, "w1")
        (finding,) = job(light, "verify").findings()
        assert (finding["rule"], finding["subject"]) == ("local-proxy-upstreams", str(light.path("w1", live)))
        assert job(light, "repair").rc == 0
        assert backends(light, "w1") == api_servers(light)
        assert light.path("w1", left).read_text() == leftover


def test_a_missing_upstream_is_a_warning_and_is_added_on_request(light):
    port = through_loopback(light, "w1")
    # A proxy that no client of the cluster dials is none of our business.
    write(light.path("w2", NGINX), proxy_config(NGINX, light.reserve_port(), ["127.0.0.19:80"]))
    with local_proxy(light, "w1", NGINX, port, api_servers(light)[:1]):
        run = job(light, "repair")
        assert [(one["rule"], one["severity"], one["hosts"]) for one in run.findings()] == [
            ("local-proxy-upstreams", "warning", ["w1"])
        ]
        assert (run.rc, run.changed) == (0, 0)
        assert job(light, "repair", {"apiwire_also_repair": "local-proxy-upstreams"}).findings() == []
        assert backends(light, "w1") == api_servers(light)


def test_upstreams_that_were_edited_but_not_loaded(light):
    port = through_loopback(light, "w1")
    with local_proxy(light, "w1", NGINX, port, [f"127.0.0.19:{light.bind_port}"]):
        with pytest.raises(LabError):
            dial(light, "w1")
        write(light.path("w1", NGINX), proxy_config(NGINX, port, api_servers(light)))
        assert failing(job(light, "verify")) == [("not-loaded", "w1")]
        assert job(light, "repair").rc == 0
        assert "APIVersions" in dial(light, "w1")


def test_a_file_that_the_proxy_refuses_is_restored(light):
    port = through_loopback(light, "w1")
    with local_proxy(light, "w1", NGINX, port, [light.api_server("cp1"), f"127.0.0.19:{light.bind_port}"]):
        light.replace_in_file("w1", NGINX, "events {}", "events {}\nno_such_directive on;")
        before = light.path("w1", NGINX).read_text()
        run = job(light, "repair", {"apiwire_step_timeout": 1})
        assert "nginx has not loaded" in run.report["error"]
        assert light.path("w1", NGINX).read_text() == before
        assert "APIVersions" in dial(light, "w1")


def test_loopback_where_the_proxy_is_down(light):
    port = through_loopback(light, "w1")
    write(light.path("w1", HAPROXY), proxy_config(HAPROXY, port, api_servers(light)))
    with pytest.raises(LabError, match="refused"):
        dial(light, "w1")
    run = job(light, "repair")
    assert (failing(run), run.changed) == ([("loopback-no-listener", "w1")], 0)
    assert "haproxy.cfg" in run.findings()[0]["cause"]


def test_a_stale_hosts_entry_gets_the_address_that_works_elsewhere(names):
    lab = names.lab
    names.resolve("w2", lab.lb_host, pinned=True)
    names.resolve("w1", "127.0.0.19", pinned=True)
    with pytest.raises(LabError, match="refused"):
        names.dial("w1")
    run = job(lab, "verify")
    assert failing(run) == [("hosts-entry", "w1")]
    assert (run.findings()[0]["found"], run.findings()[0]["expected"]) == ("127.0.0.19", lab.lb_host)

    run = job(lab, "repair")
    assert run.rc == 0, run.output
    assert lab.path("w1", "/etc/hosts").read_text() == lab.path("w2", "/etc/hosts").read_text()
    assert "APIVersions" in names.dial("w1")


def test_hosts_entries_are_not_blamed_for_a_dead_load_balancer(names):
    lab = names.lab
    for node in lab.nodes:
        names.resolve(node, lab.lb_host, pinned=True)
    lab.close_port(lab.lb_port)
    run = job(lab, "repair")
    assert (failing(run), run.changed) == ([("endpoint-refused", *lab.nodes)], 0)


def test_names_that_resolve_differently(names):
    lab = names.lab
    names.resolve("cp2", lab.other_lb_host)
    names.resolve("w1", lab.other_lb_host, lab.lb_host)
    names.resolve("w2", "127.0.0.19", lab.lb_host)
    assert job(lab, "verify").findings() == []

    names.resolve("w1")
    names.resolve("w2", "127.0.0.19")
    with pytest.raises(LabError, match="refused"):
        names.dial("w2")
    run = job(lab, "verify")
    assert sorted(failing(run)) == [("name-resolves-differently", "w2"), ("name-unresolved", "w1")]
    assert run.findings("name-resolves-differently")[0]["found"] == "127.0.0.19"
