---
# ansible-playbook -i inventory/inventory.ini cluster.yml
- name: Try the topology before anything is installed on it
  hosts: kube_control_plane:kube_node
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Try the load balancer and the routes
      ansible.builtin.import_role:
        name: apiwire.k8s.preflight
      tags: [preflight]

- name: Install Kubernetes
  ansible.builtin.import_playbook: kubernetes_sigs.kubespray.cluster

- name: Leave no wrong copy of the endpoint behind
  hosts: kube_control_plane:kube_node
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    # To report without repairing, use apiwire.k8s.verify.
    - name: Verify, and repair what is wrong
      ansible.builtin.import_role:
        name: apiwire.k8s.repair
      tags: [wiring]
