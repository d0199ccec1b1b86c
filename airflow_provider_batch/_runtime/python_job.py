"""Runs one Python function as a job of airflow-provider-batch. ``batch_runtime`` and ``lib`` are beside this file."""

import importlib
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)] + [here]
    # Sites count files, so bytecode is kept only where many jobs share it.
    as_set = sys.dont_write_bytecode
    sys.dont_write_bytecode = as_set or os.path.samefile(os.path.dirname(here), os.environ["BATCH_DIR"])
    part = importlib.import_module(f"batch_runtime.{'serving' if os.environ.pop('BATCH_SERVE', '') else 'calling'}")
    sys.dont_write_bytecode = as_set
    sys.exit(part.main(here))
