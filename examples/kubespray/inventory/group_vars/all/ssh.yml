---
ansible_user: deploy
# kubespray finds the bastion through a default of its own roles, which other plays do not load.
ansible_ssh_common_args: "{{ '' if inventory_hostname == 'bastion' else '-o ProxyJump=' ~ jump_host }}"
jump_host: "{{ hostvars.bastion.ansible_user }}@{{ hostvars.bastion.ansible_host }}"
