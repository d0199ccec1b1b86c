import asyncio

import pytest

from airflow_provider_batch import Outage
from airflow_provider_batch._site.batcher import Batcher


@pytest.mark.parametrize("count", [2, 4])
def test_wrong_number_of_answers_is_an_outage_for_each_caller(count):
    async def main():
        batcher = Batcher(lambda requests: asyncio.sleep(0, ["answer"] * count))
        together = asyncio.gather(batcher(["a"]), batcher(["b", "c"]), return_exceptions=True)
        errors = await asyncio.wait_for(together, 20)
        return [type(each) for each in errors], await batcher(range(count))

    assert asyncio.run(main()) == ([Outage, Outage], ["answer"] * count)
