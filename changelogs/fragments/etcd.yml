minor_changes:
  - verify role - try a new connection from each API server to etcd and from each member to its peers, and check the
    member list, the quorum and the members' certificates, whether etcd is stacked, a service or on hosts of its own.
  - repair role - renew the certificates of kubespray's etcd, add a SAN that a member lacks, and correct
    ``--etcd-servers`` on an API server that is down.
  - repair role - with ``etcd-member-dead`` or ``etcd-peer-url`` in ``apiwire_also_repair``, save a snapshot of etcd and
    remove a dead member or correct a peer URL.
