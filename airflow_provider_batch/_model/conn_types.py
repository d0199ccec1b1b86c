"""The connection types that there are."""

# Connection type to package of ``_schedulers``. Each has ``connect(settings, transport)``, which picks the client.
PACKAGES = {"slurm": "slurm", "htcondor": "htcondor", "batch_local": "local"}
