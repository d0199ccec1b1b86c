"""The least that a process for each item costs. Arguments: the number of slots and of items. It prints the results."""

import gc
import json
import os
import sys
from multiprocessing import Pool

from numpy_item import add_up


def in_a_fork(item):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, json.dumps(add_up(item)).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as answer:
        os.waitpid(child, 0)
        return json.load(answer)


if __name__ == "__main__":
    slots, count = map(int, sys.argv[1:])
    add_up(0)
    gc.freeze()
    with Pool(slots) as pool:
        print(json.dumps(pool.map(in_a_fork, range(count))))
