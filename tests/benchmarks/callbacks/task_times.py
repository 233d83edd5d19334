"""An Ansible callback that notes when each task starts, and for how many hosts Ansible forks."""

import json
import os
import time
from pathlib import Path

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "task_times"

    def __init__(self):
        super().__init__()
        self._tasks = []

    def v2_playbook_on_task_start(self, task, is_conditional):
        self._tasks.append({"name": task.name, "started": time.monotonic(), "forks": 0})

    def v2_runner_on_start(self, host, task):
        self._tasks[-1]["forks"] += 1

    def v2_playbook_on_stats(self, stats):
        Path(os.environ["APIWIRE_TASK_TIMES"]).write_text(json.dumps(self._tasks))
