"""
Runs in Parsl's environment. Arguments: the number of slots and of items, and a shell command.

With no command, items go to `numpy_item`. It prints their results.
"""

import json
import sys

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider


@parsl.bash_app
def shell(item, command):
    return f"BATCH_ITEM={item}; {command}"


def main(slots, count, command=None):
    if command:
        app, arguments = shell, [command]
    else:
        from numpy_item import add_up

        app, arguments = parsl.python_app(add_up), []
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=int(slots),
        cores_per_worker=0.01,  # or the machine's cores would limit the slots
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )
    # Its default log has several lines for each item, which would slow it.
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)):
        futures = [app(item, *arguments) for item in range(int(count))]
        return [each.result() for each in futures]


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
