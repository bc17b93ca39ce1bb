import hypothesis
import pytest

from tests.support import hosts
from tests.support.runs import Volley
from volley.launch.system import runtime

runtime.set_environment()
runtime.import_tensorflow()  # as the commands do

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def volley(tmp_path):
    """Runs the real command in a scratch folder, and ends whatever is left of it."""
    command = Volley(tmp_path)
    yield command
    command.end_all()


@pytest.fixture
def site(tmp_path):
    """Three test hosts. Whatever is left on them is ended."""
    hosts.require("nft")
    made = hosts.Site(tmp_path)
    yield made
    made.close()
