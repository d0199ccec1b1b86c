"""
Count the 3-mers in DNA samples: two steps for each sample, and a merge. The files never leave the cluster.

Run it again, and nothing is submitted. Change or add a sample, and only its steps and the merge run.
The samples beside this file are made up.
"""

import os
import tempfile

from airflow.sdk import DAG, Asset, task

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, cluster_file

PARAMS = {
    "conn_id": "batch_local",
    "directory": os.path.join(os.path.dirname(__file__), "samples"),
    "samples": ["a.fa", "b.fa", "c.fa"],
    "results": os.path.join(tempfile.gettempdir(), "batch-kmers"),
}
DEFAULTS = {"conn_id": "{{ params.conn_id }}", "memory": "100M", "reuse": True}

FILTER = """grep -v -e '^>' -e N "$BATCH_ITEM" > reads.txt"""
COUNT = """awk '{ for (i = 1; i < length($0) - 1; i++) n[substr($0, i, 3)]++ } END { for (k in n) print k, n[k] }' \
"$BATCH_ITEM" > counts.txt"""
MERGE = """set -o pipefail; awk '{ n[$1] += $2 } END { for (k in n) print k, n[k] }' "$@" | sort > kmers.txt"""


@task
def samples(params):
    return [cluster_file(f"{params['directory']}/{name}") for name in params["samples"]]


def merge(counts, **arguments):
    return BatchJobOperator(
        task_id="merge",
        command=["bash", "-c", MERGE, "merge", counts],
        produces="kmers.txt",
        publish="{{ params.results }}/{{ dag_run.run_after | ds }}",
        **arguments,
    )


with DAG("batch_kmers", params=PARAMS, default_args=DEFAULTS, tags=["batch"], doc_md=__doc__) as dag:
    reads = BatchArrayOperator(task_id="filter", items=samples(), command=FILTER, produces="reads.txt")
    counts = BatchArrayOperator(task_id="count", items=reads.output, command=COUNT, produces="counts.txt")
    merge(counts.output, outlets=[Asset("kmers")])


def as_item(reference):
    return {"BATCH_ITEM": reference}


# The same, with a row in Airflow for each sample.
with DAG("batch_kmers_mapped", params=PARAMS, default_args=DEFAULTS, tags=["batch"], doc_md=__doc__):
    reads = BatchJobOperator.partial(task_id="filter", command=FILTER, produces="reads.txt").expand(
        env=samples().map(as_item)
    )
    counts = BatchJobOperator.partial(task_id="count", command=COUNT, produces="counts.txt").expand(
        env=reads.output.map(as_item)
    )
    merge(counts.output)

with DAG("batch_kmers_report", schedule=[Asset("kmers")], tags=["batch"]):

    @task
    def commonest(triggering_asset_events):
        """Runs on the worker, so it fetches the file."""
        from airflow_provider_batch import BatchHook

        [reference] = triggering_asset_events[Asset("kmers")][-1].extra["references"]
        with tempfile.TemporaryDirectory() as directory:
            rows = BatchHook().fetch(reference, directory).read_text().splitlines()
        return max(rows, key=lambda row: int(row.split()[1]))

    commonest()
