"""A cluster in memory, which answers the collection's requests so that the real `verify` collects and judges it.

`kubeadm()` and `kubespray()` give a healthy cluster. Each of its methods changes one thing and returns the cluster:

    ROWS = [
        fault(
            "a kubelet on a closed endpoint",
            lambda: kubeadm().point("w1", "kubelet", CLOSED),
            error("kubeconfig-server", KUBELET_CONF, "w1", found=f"https://{CLOSED}", repairable=True),
        ),
        healthy("a kubelet on its own server", lambda: kubeadm().point("cp1", "kubelet", CP1), "kubeconfig-server"),
    ]

    @pytest.mark.parametrize("row", ROWS, ids=str)
    def test_findings(row):
        row.check()

Files hold real text, with real certificates and keys. A process keeps what it loaded until `restart`. `add` stores an
API object, `serve` says what answers at an address, and `answer` supplies another kind of reading.

    cluster.py    the cluster, and the changes that a test can make
    shapes.py     the healthy clusters
    host.py       a host's files and processes
    texts.py      kubeconfigs, manifests and other files
    pki.py        certificates and keys
    wire.py       what a connection meets
    pods.py       running pods, and the keys of their tokens
    api.py        the API's objects
    kubelets.py   what an API server meets when it calls a kubelet
    readings.py   the answers to the collection's requests
    table.py      rows and their findings
    product.py    every import of the collection
"""

import pytest

pytest.register_assert_rewrite("snapshots.table")
