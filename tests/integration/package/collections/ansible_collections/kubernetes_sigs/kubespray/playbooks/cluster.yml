---
- name: Stand in for kubespray, whose work the lab has done
  hosts: kube_control_plane:kube_node
  gather_facts: false
  tasks:
    - name: Make k8s_cluster at run time, as kubespray does
      ansible.builtin.group_by:
        key: k8s_cluster
      changed_when: false
