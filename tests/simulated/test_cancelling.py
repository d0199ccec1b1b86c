"""What the log says of jobs that a follower is told to end."""

import asyncio
from unittest.mock import Mock

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.follow import Follower
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._site.site import Site
from tests.fake.world import CONN_ID


def test_dismissed_job_is_cancelled_like_any_other_but_with_no_warning(world):
    log = Mock()

    async def end_both():
        async with Site(load_settings(CONN_ID)) as site:
            submission = Submission(
                JobSpec(command="work"), "afb1:_:0:0:-1:1:0123456789ab", "name", "/jobs", "/", size=2
            )
            handle = await site.scheduler.submit_held(await site.scheduler.render(submission))
            with Follower(site, Rules(), log) as follower:
                followed = await follower.add(handle, is_fresh=True)
                followed.dismiss("1_0", "it is idle")
                followed.cancel(["1_1"], "it is in the way")
                while world.cluster.unfinished:
                    await follower.wait()
                    await follower.catch_up(lambda *_: None)

    world.call(lambda: asyncio.run(end_both()))

    def cancelled(level):
        return [call.args[-2:] for call in level.call_args_list if call.args[0].startswith("Cancelling")]

    assert (cancelled(log.info), cancelled(log.warning)) == ([("1_0", "it is idle")], [("1_1", "it is in the way")])
