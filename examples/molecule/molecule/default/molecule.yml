---
# TEST_INVENTORY=/path/to/inventory molecule test
# The scenario breaks the cluster, so give it one that is only for tests. Its inventory must declare a load balancer.
prerun: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${TEST_INVENTORY}
  playbooks:
    converge: ../../site.yml
scenario:
  test_sequence: [side_effect, converge, idempotence, verify]
