"""Grid Engine, through its commands. It uses only the public contract, as a package of anyone else's would."""

from airflow_provider_batch.schedulers import ConnectionType, Extra

CONNECTION_TYPE = ConnectionType(
    title="Grid Engine",
    scheduler=f"{__name__}.scheduler:GridEngine",
    settings=f"{__name__}.request:GridEngineSettings",
    extras=[
        Extra("parallel_environment", "Parallel environment", "string", "Gives a job several CPUs. Default: smp"),
        Extra("memory_resource", "Memory resource", "string", "What `memory` asks for. Default: h_vmem"),
        Extra("memory_per_job", "Memory per job", "boolean", "That resource counts for the job, not for each slot"),
        Extra("gpu_resource", "GPU resource", "string", "What `gpus` asks for. Default: gpu"),
        Extra("accounting_delay", "Accounting delay", "number", "Seconds until qacct knows an ended job. Default: 30"),
    ],
    variables=["SGE_ROOT", "SGE_CELL", "SGE_CLUSTER_NAME", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"],
)
