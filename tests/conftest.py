"""Makes the checkout importable as ansible_collections.apiwire.k8s, orders the tests, and forbids skips in CI."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from lab.collection import link_checkout

pytest.register_assert_rewrite("kubespray_checks", "network_faults")


def pytest_configure(config):
    # With these, a run that has no inventory would connect to the developer's cluster.
    for name in [name for name in os.environ if name.startswith(("K8S_AUTH_", "KUBERNETES_SERVICE_"))]:
        del os.environ[name]
    directory = tempfile.TemporaryDirectory(prefix="apiwire-collections-")
    config.add_cleanup(directory.cleanup)
    path = str(link_checkout(Path(directory.name)))
    os.environ["ANSIBLE_COLLECTIONS_PATH"] = path
    sys.path.insert(0, path)

    # Ansible reads its settings on import. Its finder must come before any import of the collection.
    from ansible.plugins.loader import init_plugin_loader

    init_plugin_loader([path])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The full lab's tests share one cluster, so one xdist worker runs them. Being the longest job, they go first.

    Those on another shape of lab follow together, since each change of shape costs a boot. Other tests are grouped
    by file, so that no two workers build the same module's fixtures.
    """
    for item in items:
        if "full_lab" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("full"))
            item.add_marker(pytest.mark.full)
        elif not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: ("full_lab" not in item.fixturenames, _shape(item)))


def _shape(item):
    marker = item.get_closest_marker("lab_shape")
    return marker.args[0] if marker else ""


def _fail_if_skipped(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
