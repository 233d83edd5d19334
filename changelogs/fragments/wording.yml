minor_changes:
  - all roles - messages use Kubernetes' own terms, such as SAN and CSR.
  - manual - one page lists every variable, and one every finding.
