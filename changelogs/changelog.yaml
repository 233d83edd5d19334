---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. It computes, verifies and repairs every
        copy of a Kubernetes API server's address, moves a cluster to a new endpoint,
        and rolls either back.
    fragments:
      - 1.0.0.yml
    modules:
      - description: Add names to an API server's certificate, or renew it, with no
          restart
        name: apiserver_certificate
        namespace: ''
      - description: Read the API server's address from the cluster's ConfigMaps
        name: cluster_wiring_info
        namespace: ''
      - description: Point kube\-proxy, cluster\-info or kubeadm\-config at another
          address
        name: configmap_server
        namespace: ''
      - description: Compute every API server address of a cluster from its inventory
        name: endpoint_plan
        namespace: ''
      - description: Check that an address leads from a host to the cluster's API
          server
        name: endpoint_probe
        namespace: ''
      - description: Point a kubeconfig on a host at another address
        name: kubeconfig_server
        namespace: ''
      - description: Read what each client on a node dials
        name: node_wiring_info
        namespace: ''
    objects:
      role:
        - description: Check the operator's kubeconfig, and mend or export it
          name: access
          namespace: null
        - description: Move the cluster to a new endpoint
          name: migrate
          namespace: null
        - description: Try a topology before a cluster is built on it or moved to
            it
          name: preflight
          namespace: null
        - description: Mend the paths to and from the API server
          name: repair
          namespace: null
        - description: Undo a repair or a move
          name: rollback
          namespace: null
        - description: Check every path to and from the API server
          name: verify
          namespace: null
    plugins:
      filter:
        - description: The names that an API server's certificate needs in a plan
          name: cert_sans
          namespace: null
        - description: The server that a node's client dials in a plan
          name: client_server
          namespace: null
        - description: The controlPlaneEndpoint of a plan
          name: control_plane_endpoint
          namespace: null
        - description: Compute every API server address of a cluster from its inventory
          name: endpoint_plan
          namespace: null
        - description: The server that kube\-proxy dials in a plan
          name: kube_proxy_server
          namespace: null
        - description: The load balancer's port in a plan
          name: lb_port
          namespace: null
        - description: An API server's URL from a host and a port
          name: server_url
          namespace: null
    release_date: '2026-12-25'
