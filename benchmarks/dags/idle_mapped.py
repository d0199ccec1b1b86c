from airflow.sdk import DAG, BaseOperator
from bench_triggers import Sleep


class DoNothing(BaseOperator):
    def __init__(self, *, number, **kwargs):
        super().__init__(**kwargs)
        self.number = number

    def execute(self, context):
        # As long as our shortest deferral. Airflow fails some tasks whose trigger fires at once.
        self.defer(trigger=Sleep(10), method_name="resume")

    def resume(self, context, event=None):
        return self.number


with DAG("idle_mapped"):
    DoNothing.partial(task_id="job").expand(number=list(range(100)))
