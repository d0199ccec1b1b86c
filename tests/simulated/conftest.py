import pytest

from tests.fake.world import World
from tests.simulated.cases import KINDS


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture(params=KINDS)
def case(request):
    return KINDS[request.param]
