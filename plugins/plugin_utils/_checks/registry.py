"""What each feature adds to a run: its copies of the address, what it collects, its rules, and its hooks."""

from __future__ import annotations

from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.snapshot import Snapshot
from .._repair.model import Hooks
from .addons import kube_vip, unlisted
from .addons import rules as addons
from .addons.collect import collect as collect_addons
from .addons.copies import find_copies as find_in_addons
from .addresses import advertised
from .addresses import rules as addresses
from .addresses.collect import collect as collect_addresses
from .api_servers import components
from .api_servers import rules as api_servers
from .certificates import ca_readers, ca_rules, external_ca
from .certificates import rules as certificates
from .certificates.collect import collect as collect_certificates
from .coverage import rules as coverage
from .endpoint import path_rules as path
from .endpoint import rules as endpoint
from .endpoint.collect import collect as collect_endpoint
from .endpoint.collect import collect_retries
from .endpoint.copies import find_in_cluster_info, find_in_kubeadm, find_in_kubeconfigs
from .etcd import certificates as etcd_certificates
from .etcd import from_api as etcd_from_api
from .etcd import path_rules as etcd_paths
from .etcd import rules as etcd
from .etcd.collect import collect as collect_etcd
from .external import access_rules as access
from .external import rules as external
from .external.collect import collect_external, collect_for_installer
from .kube_proxy import rules as kube_proxy
from .kube_proxy.collect import collect as collect_kube_proxy
from .kube_proxy.collect import find_copy as find_in_kube_proxy
from .kube_proxy.repair import CLIENT as KUBE_PROXY_CLIENT
from .kubelets import rules as kubelets
from .kubelets.collect import collect as collect_kubelets
from .local_proxy import retire
from .local_proxy import rules as local_proxy
from .local_proxy.collect import collect as collect_local_proxies
from .local_proxy.collect import upstreams_by_file
from .network import balancer, idle, mtu, vip
from .pods import endpoints as service_endpoints
from .pods import rules as pods
from .pods import token_rules as tokens
from .pods.collect import collect as collect_pods
from .processes import rules as processes
from .processes.collect import collect as collect_processes
from .processes.collect import collect_from_api_node
from .processes.repair import RESTART_CHECKS, why_no_new_pod
from .webhooks import front_proxy
from .webhooks import rules as webhooks
from .webhooks.collect import collect as collect_webhooks

COPY_FINDERS = (find_in_addons, find_in_kubeadm, find_in_kubeconfigs, find_in_kube_proxy, find_in_cluster_info)
COLLECTORS = (
    collect_addons,
    collect_addresses,
    components.collect,
    collect_certificates,
    ca_readers.collect,
    external_ca.collect,
    collect_endpoint,
    collect_etcd,
    collect_webhooks,
    collect_external,
    collect_for_installer,
    collect_processes,
    collect_kube_proxy,
    collect_pods,
    collect_kubelets,
    collect_from_api_node,
    collect_retries,
    vip.collect,
    balancer.collect,
    idle.collect,
    collect_local_proxies,
    retire.collect,
)
HOOKS = Hooks(
    restart_checks=RESTART_CHECKS,
    why_no_new_pod=why_no_new_pod,
    upstreams=upstreams_by_file,
    shared_clients=[KUBE_PROXY_CLIENT],
)
# In the order of a report. A fault in one group tends to cause those in later ones.
RULES = (
    # The run's input
    coverage.examined_something,
    endpoint.variables_can_work,
    certificates.nodes_are_of_one_cluster,
    # Nodes and their files
    coverage.hosts_were_examined,
    coverage.files_were_read,
    components.nodes_have_their_components,
    processes.each_pod_has_one_manifest,
    addresses.nodes_have_their_addresses,
    advertised.api_servers_advertise_their_own_address,
    api_servers.clocks_agree,
    kubelets.kubelets_are_their_nodes,
    # Certificates
    certificates.kubeconfigs_trust_this_cluster,
    certificates.certificates_have_their_sans,
    certificates.retired_sans_are_gone,
    certificates.external_ca_has_its_csr,
    certificates.declared_sans_are_recorded,
    ca_rules.authorities_last,
    ca_rules.operator_has_the_renewed_ca,
    ca_rules.processes_hold_the_present_ca,
    ca_rules.pods_are_given_the_present_ca,
    ca_rules.pods_are_given_this_clusters_ca,
    ca_rules.workloads_have_the_renewed_ca,
    certificates.certificates_last,
    certificates.keys_match,
    etcd_certificates.members_certificates_are_sound,
    certificates.disk_is_what_is_served,
    access.operator_is_safe,
    # etcd
    etcd.etcd_runs,
    etcd.etcd_is_one_cluster,
    etcd.members_are_the_hosts,
    etcd_paths.members_reach_each_other,
    etcd.etcd_has_a_quorum,
    etcd_paths.api_servers_reach_etcd,
    etcd_from_api.api_shows_etcd,
    # The endpoint
    endpoint.endpoint_is_settled,
    external.nodes_use_no_external_address,
    kube_vip.kube_vip_announces_the_endpoint,
    access.operator_followed_the_cluster,
    access.package_agrees,
    api_servers.api_servers_answer,
    api_servers.no_node_stands_for_the_control_plane,
    vip.one_node_holds_the_vip,
    balancer.balancer_reaches_several_servers,
    api_servers.tokens_do_not_name_the_endpoint,
    # Copies of its address
    addons.addon_servers_are_acceptable,
    unlisted.unlisted_copies_are_current,
    addons.network_can_start_without_itself,
    addons.agents_reach_their_server,
    endpoint.kubeconfigs_and_kubeadm_have_the_right_server,
    kube_proxy.kube_proxy_has_the_right_server,
    endpoint.cluster_info_has_the_right_server,
    kube_vip.kube_vip_can_start_without_itself,
    local_proxy.local_proxies_lead_to_the_api_servers,
    retire.local_proxies_are_used,
    local_proxy.hosts_files_lead_to_the_cluster,
    # The paths to it
    external.external_addresses_answer,
    external.installer_reaches_its_cluster,
    processes.no_proxy_is_in_the_way,
    access.operator_gets_in,
    mtu.full_size_packets_get_through,
    path.paths_work,
    idle.idle_connections_last,
    # Running processes
    addons.addon_pods_have_their_template,
    addons.addon_pods_have_read_their_configmap,
    certificates.cluster_info_is_signed,
    processes.leases_are_renewed,
    processes.processes_use_what_is_written,
    processes.processes_run,
    kube_proxy.kube_proxy_has_synced,
    processes.static_pods_run_as_written,
    # Pods
    service_endpoints.service_lists_the_api_servers,
    pods.pods_reach_the_api,
    tokens.api_servers_accept_every_key,
    tokens.api_servers_accept_every_issuer,
    tokens.pods_hold_credentials_that_work,
    # The path to kubelets
    kubelets.api_servers_reach_kubelets,
    kubelets.nodes_have_addresses_of_their_own,
    kubelets.serving_requests_are_approved,
    # Webhooks and aggregated APIs
    webhooks.extensions_can_be_called,
    front_proxy.front_proxy_is_accepted,
    # What could not be checked
    addons.addon_copies_were_read,
    kubelets.kubelets_were_called,
    etcd_paths.etcd_was_examined,
    coverage.left_out,
    coverage.api_was_read,
    local_proxy.local_proxies_were_read,
)


def read_cluster(context: Context, snapshot: Snapshot) -> Cluster:
    return Cluster(context, snapshot, COPY_FINDERS)
