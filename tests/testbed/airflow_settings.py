"""Airflow's configuration in the testbed: quick to react, and cheap on two busy cores."""

import base64

# Each user's password is the user's name. The server listens on loopback only.
USERS = ("admin", "viewer")


def airflow_environment(*, home, api_port, database_url):
    url = f"http://127.0.0.1:{api_port}"
    sections = {
        "core": {
            "executor": "LocalExecutor",
            "parallelism": 8,
            "load_examples": False,
            "dags_are_paused_at_creation": False,
            "default_task_retry_delay": 1,
            "min_serialized_dag_update_interval": 0,
            "dagbag_import_timeout": 120,
            "execution_api_server_url": f"{url}/execution/",
            "hostname_callable": "socket.gethostname",
            "simple_auth_manager_users": ",".join(f"{user}:{user}" for user in USERS),
            "simple_auth_manager_passwords_file": home / "passwords.json",
            "fernet_key": base64.urlsafe_b64encode(b"testbed " * 4).decode(),
            "test_connection": "Enabled",
        },
        "database": {"sql_alchemy_conn": database_url.replace("postgresql:", "postgresql+psycopg2:")},
        "api": {"host": "127.0.0.1", "port": api_port, "base_url": url, "workers": 1, "secret_key": "k3y-" * 8},
        "api_auth": {"jwt_secret": "testbed-" * 8},
        "scheduler": {"trigger_timeout_check_interval": 2},
        "triggerer": {"job_heartbeat_sec": 2, "triggerer_health_check_threshold": 10},
        "dag_processor": {
            # New and changed files are parsed at once, and the others hardly ever.
            "refresh_interval": 2,
            "bundle_refresh_check_interval": 2,
            "min_file_process_interval": 600,
            "dag_file_processor_timeout": 150,
            "print_stats_interval": 0,
        },
        "workers": {"min_heartbeat_interval": 2, "execution_api_timeout": 30},
        # UDP, where a test may listen.
        "metrics": {"statsd_on": True, "statsd_host": "127.0.0.1", "statsd_port": api_port},
        "logging": {
            "colored_console_log": False,
            # Nothing serves logs, but the API asks all the same: keep it within the testbed's ports.
            "worker_log_server_port": api_port + 2,
            "trigger_log_server_port": api_port + 3,
        },
    }
    settings = {
        f"AIRFLOW__{section}__{name}".upper(): str(value)
        for section, options in sections.items()
        for name, value in options.items()
    }
    return {"AIRFLOW_HOME": str(home), "DO_NOT_TRACK": "1", "SCARF_ANALYTICS": "false", **settings}
