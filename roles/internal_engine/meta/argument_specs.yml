---
argument_specs:
  main:
    short_description: Internal to the other roles of this collection
    description:
      - Do not use it in playbooks. It can change in any release.
    author: The apiwire.k8s contributors
    options:
      internal_engine_job:
        description: The job to run.
        type: str
        required: true
