import os

os.environ.setdefault("LANCE_LOG", "error")
# No test may ask a cloud's metadata address, or report usage.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import pytest
import s3

pytest.register_assert_rewrite("stores", "support")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a tablé.lance"


@pytest.fixture(scope="module")
def moto():
    with s3.moto() as server:
        yield server
