"""The ``VARS`` lines through which a DAG's arguments reach the jobs of its nodes."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._schedulers.htcondor import requests
from airflow_provider_batch._schedulers.htcondor.commands import from_macros, from_options
from airflow_provider_batch._schedulers.htcondor.dag_file import Outline
from airflow_provider_batch._schedulers.htcondor.submit_file import canonical


class NodeVariables:
    """
    :ivar defaults: submit commands that a node's own beat
    :ivar commands: submit commands that beat a node's own
    """

    def __init__(self, spec: JobSpec, settings: Settings) -> None:
        self._settings, self._resources = settings, spec.resources
        self.warnings: list[str] = []
        self.defaults = _native(settings.defaults.options) | self._requests(settings.defaults.resources)
        self.commands = {
            **from_macros(spec.macros),
            **_native({name: value for name, value in spec.options.items() if not name.startswith("-")}),
            **self._requests(spec.resources),
        }

    @property
    def for_dagman(self) -> dict[str, str]:
        """Sites demand custom attributes and an account of every job, so DAGMan's own gets them too."""
        given = self.defaults | self.commands
        shared = ("my.", "accounting_group")
        return {name: value for name, value in given.items() if canonical(name).startswith(shared)}

    def lines(self, outline: Outline, by_node: Mapping[str, Resources]) -> str:
        # Of two VARS with one name the later wins, which a default must not.
        taken = set(map(canonical, (*outline.variables, *self.commands)))
        defaults = {name: value for name, value in self.defaults.items() if canonical(name) not in taken}
        everything = self._resources.over(self._settings.defaults.resources)
        commands = self.commands | self._placement(everything)
        if outline.nested and (defaults or commands or by_node.keys() & outline.nested):
            self.warnings.append(f"Options, macros and resources do not reach the nodes of {', '.join(outline.nested)}")
        # ALL_NODES would take in the DAGMan job of a sub-DAG.
        targets = [*(outline.nodes if outline.nested else ["ALL_NODES"]), *outline.special]
        text = [_vars(node, "PREPEND", defaults) + _vars(node, "APPEND", commands) for node in targets]
        for node in filter(by_node.__contains__, outline.nodes):
            own = self._requests(by_node[node]) | self._placement(by_node[node].over(everything))
            text.append(_vars(node, "APPEND", own))
        return "".join(text)

    def _requests(self, resources: Resources) -> dict[str, str]:
        resources, warnings = resources.clamp(self._settings.limits)
        self.warnings += warnings + requests.inexpressible(resources)
        return requests.as_commands(resources)

    def _placement(self, resources: Resources) -> dict[str, str]:
        if resources.sites is None and resources.exclude_sites is None:
            return {}
        theirs = self.commands.get("requirements", "$(requirements:true)")
        return {
            **requests.site_commands(resources),
            "requirements": " && ".join([f"({theirs})", *requests.placement(self._settings.site_attribute, ())]),
        }


def _native(options: Mapping[str, object]) -> dict[str, str]:
    return {name.replace("+", "MY."): value for name, value in from_options(options, "The option").items()}


def _vars(node: str, place: str, commands: Mapping[str, str]) -> str:
    escaped = {name: value.replace("\\", "\\\\").replace('"', '\\"') for name, value in commands.items()}
    return "".join(f'VARS {node} {place} {name}="{value}"\n' for name, value in escaped.items())
