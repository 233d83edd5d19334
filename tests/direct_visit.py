"""One visit of direct.py to a host of the full lab, as a program that runs there.

Its input is one JSON document, with the node's code as a zip file in it, and its output is the reply.
"""

import base64
import json
import os
import sys


def on_node(call):
    # In memory, so that the node's files stay as they were.
    archive = os.memfd_create("module_utils")
    os.write(archive, base64.b64decode(call["code"]))
    sys.path.insert(0, f"/proc/{os.getpid()}/fd/{archive}")
    from module_utils._apply import apply
    from module_utils._layout import Layout
    from module_utils._observe import observe

    return (apply if call["writes"] else observe)(Layout(call["layout"]), call["request"])


def on_controller(call):
    sys.path.insert(0, call["collections"])
    from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine import controller, store

    settings = store.Store(call["store"]).context().settings
    return controller.answer(controller.Controller(settings, call["state"]), call["request"], call["writes"])


if __name__ == "__main__":
    given = json.load(sys.stdin)
    json.dump((on_node if "code" in given else on_controller)(given), sys.stdout)
