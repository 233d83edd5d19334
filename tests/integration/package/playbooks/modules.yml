---
# Run with --diff. `endpoint` works, and so does `other`, which is cp2's API server.
- name: Use each module once
  hosts: w1
  gather_facts: false
  tasks:
    - name: Read the node
      apiwire.k8s.node_wiring_info:
      register: node

    - name: Probe a name that the certificate lacks
      apiwire.k8s.endpoint_probe:
        server: "{{ endpoint }}"
        tls_server_name: absent.example.test
        timeout: "20"
      register: probe
      ignore_errors: true

    - name: Plan a change to a kubeconfig
      apiwire.k8s.kubeconfig_server: &kubelet
        path: "{{ node.kubeconfigs.kubelet.path }}"
        server: "{{ other }}"
      check_mode: true
      register: planned

    - name: Make it, twice
      apiwire.k8s.kubeconfig_server: *kubelet
      loop: [1, 2]
      register: made

    - name: Change a ConfigMap through a control-plane node
      apiwire.k8s.configmap_server:
        name: cluster-info
        server: "{{ other }}"
      delegate_to: cp1
      register: written

    - name: Read the cluster from the controller
      apiwire.k8s.cluster_wiring_info:
      module_defaults:
        group/apiwire.k8s.api:
          kubeconfig: "{{ operator_kubeconfig }}"
      register: cluster

    - name: Compute the plan
      apiwire.k8s.endpoint_plan:
        overrides:
          apiwire_endpoint: "{{ endpoint }}"
          apiwire_node_address: 192.0.2.1
      register: computed

    - name: Check the results
      ansible.builtin.assert:
        that:
          - node.kubeconfigs.kubelet.status == 'ok'
          - probe is failed and probe.status == 'wrong-name'
          - planned is changed and planned.run_id is not defined
          - made.results | map(attribute='changed') | list == [true, false]
          - written is changed and written.previous == 'https://' ~ endpoint
          - cluster.cluster_info_server == 'https://' ~ other
          - cluster.api.server == 'https://' ~ endpoint
          - computed.plan.control_plane_endpoint == endpoint
          - ('::1' | apiwire.k8s.server_url(443)) == 'https://[::1]:443'
