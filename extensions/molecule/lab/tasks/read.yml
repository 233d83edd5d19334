---
# The real kubectl is the witness, and not the collection's own report.
- name: Ask the API as this node's kubelet does
  ansible.builtin.command:
    argv: ["{{ lab_node_kubectl }}", "--kubeconfig={{ apiwire_root | default('') }}/etc/kubernetes/kubelet.conf", get, --raw=/api, -v=6]
  changed_when: false
  register: kubelet

- name: Read kube-proxy's ConfigMap
  ansible.builtin.command:
    argv: "{{ lab_kubectl + ['get', 'configmap', 'kube-proxy', '--namespace=kube-system', '--output=yaml'] }}"
  delegate_to: localhost
  changed_when: false
  register: kube_proxy

- name: Check that both use {{ expected }}
  ansible.builtin.assert:
    that:
      - ('https://' ~ expected ~ '/api') in kubelet.stderr
      - ('https://' ~ expected) in kube_proxy.stdout
