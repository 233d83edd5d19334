"""Which of a node's processes count as the cluster's. A shell under the program's name does the forking."""

import shutil
import subprocess

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._processes import find_processes, named_processes


@pytest.mark.parametrize(("program", "counted"), [("kube-proxy", 1), ("kubelet", 1), ("haproxy", 2), ("nginx", 2)])
def test_a_child_that_has_executed_nothing_counts_only_as_a_proxys_worker(tmp_path, program, counted):
    (tmp_path / program).symlink_to(shutil.which("bash"))
    argv = [tmp_path / program, "-c", "(echo forked; read -r line); exit"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"forked\n"
        found = [process.pid for process in find_processes(str(tmp_path), named_processes())]
    assert (parent.pid in found, len(found)) == (True, counted)
