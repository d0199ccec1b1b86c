"""The legs of the tasks that begin, plan and drive a tree or an array."""

from airflow_provider_batch._airflow.tree_legs.array import ArrayLeg
from airflow_provider_batch._airflow.tree_legs.finish import FinishLeg
from airflow_provider_batch._airflow.tree_legs.plan import PlanLeg
from airflow_provider_batch._airflow.tree_legs.row import RowLeg
from airflow_provider_batch._airflow.tree_legs.start import StartLeg

__all__ = ["ArrayLeg", "FinishLeg", "PlanLeg", "RowLeg", "StartLeg"]
