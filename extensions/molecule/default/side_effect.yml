---
- name: Break the cluster
  hosts: w1
  gather_facts: false
  tasks:
    - name: Point the kubelet at a port where nothing listens
      ansible.builtin.replace:
        path: "{{ apiwire_root | default('') }}/etc/kubernetes/kubelet.conf"
        regexp: "{{ apiwire_endpoint | regex_escape }}"
        replace: "{{ lab_dead_endpoint }}"
      register: kubelet
      failed_when: kubelet is not changed

    - name: Point kube-proxy there too
      apiwire.k8s.configmap_server:
        name: kube-proxy
        server: "{{ lab_dead_endpoint }}"
        force: true
      delegate_to: cp1
      register: kube_proxy
      failed_when: kube_proxy is not changed
