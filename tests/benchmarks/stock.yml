---
# What stock modules can do of the same job: compare the written copies, and dial the endpoint once.
- name: Check the endpoint with stock modules
  hosts: k8s_cluster
  gather_facts: false
  tasks:
    - name: Read the kubelet's kubeconfig
      ansible.builtin.slurp:
        src: "{{ apiwire_root | default('') }}/etc/kubernetes/kubelet.conf"
      register: kubelet

    - name: Look for the certificate
      ansible.builtin.stat:
        path: "{{ apiwire_root | default('') }}/etc/kubernetes/pki/apiserver.crt"
      register: certificate

    - name: Read the certificate's names
      ansible.builtin.command: openssl x509 -noout -ext subjectAltName -in {{ certificate.stat.path }}
      changed_when: false
      when: certificate.stat.exists
      register: names

    - name: Read the shared copies
      ansible.builtin.command: "{{ kubectl }} --kubeconfig {{ apiwire_root | default('') }}/etc/kubernetes/admin.conf get cm -n {{ item }} -o yaml"
      loop: [kube-system kube-proxy, kube-system kubeadm-config, kube-public cluster-info]
      changed_when: false
      when: inventory_hostname == groups.kube_control_plane[0]
      register: shared

    - name: Resolve the endpoint
      ansible.builtin.command: getent ahosts {{ endpoint.rpartition(':')[0] }}
      changed_when: false

    - name: Dial the endpoint
      ansible.builtin.uri:
        url: https://{{ endpoint }}/livez
        ca_path: "{{ apiwire_root | default('') }}/etc/kubernetes/pki/ca.crt"
        use_proxy: false

    - name: Compare
      ansible.builtin.assert:
        quiet: true
        that:
          - certificate.stat.exists or endpoint in kubelet.content | b64decode
          - names is skipped or endpoint.rpartition(':')[0] in names.stdout
          - shared is skipped or shared.results | rejectattr('stdout', 'contains', endpoint) | length == 0
