"""DAGMan files whose nodes count their own runs."""

import json

QUICK = "DAGMAN_USER_LOG_SCAN_INTERVAL = 1\nDAGMAN_QUEUE_UPDATE_INTERVAL = 1\n"
# A node notes its job's ad, waits while NODE.wait exists, and fails if NODE.fail exists, which it removes.
NODE = """\
#!/bin/sh
echo "$2" >> $1.runs
while [ -e $1.wait ]; do sleep 0.2; done
if rm $1.fail 2>/dev/null; then echo "$1 has no input" >&2; exit 3; fi
"""
SUBMIT = """\
executable = node.sh
arguments = $(JOB) $(Cluster)
error = $(JOB).err
should_transfer_files = NO
request_memory = 128
requirements = TARGET.Cpus > 0
queue
"""
DIAMOND = "PARENT a CHILD b c\nPARENT b c CHILD d\n"


class Flow:
    """A DAG file in a directory of its own. Each letter of `nodes` is a node."""

    def __init__(self, site, nodes="ab", more="PARENT a CHILD b\n", *, fail="", wait=""):
        self.site, self.nodes = site, nodes
        self.directory = site.directory() / "my flow"
        self.directory.mkdir()
        self.path = self.directory / "flow.dag"
        jobs = "".join(f"JOB {node} node.sub\n" for node in nodes)
        self.path.write_text(f"CONFIG quick.config\n{jobs}{more}")
        self.write({"quick.config": QUICK, "node.sh": NODE, "node.sub": SUBMIT})
        (self.directory / "node.sh").chmod(0o755)
        self.write({f"{node}.fail": "" for node in fail} | {f"{node}.wait": "" for node in wait})

    def write(self, texts):
        for name, text in texts.items():
            (self.directory / name).write_text(text)

    def let_go(self, node):
        (self.directory / f"{node}.wait").unlink()

    def clusters(self, node):
        path = self.directory / f"{node}.runs"
        return path.read_text().split() if path.exists() else []

    @property
    def runs(self):
        """How often each node has started, in order."""
        return [len(self.clusters(node)) for node in self.nodes]

    def last_ad(self, node):
        return json.loads(self.site.user("condor_history", "-limit", "1", "-json", self.clusters(node)[-1]).stdout)[0]

    def in_queue(self):
        """DAGMan and nodes in any state, those that are being removed included."""
        listed = self.site.user("condor_q", "-af", "ClusterId", "Iwd").stdout.splitlines()
        return [line.split()[0] for line in listed if str(self.directory) in line]
