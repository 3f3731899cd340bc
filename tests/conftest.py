import os

os.environ.setdefault("LANCE_LOG", "error")
# No test may ask a cloud's metadata address, or report usage.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import pytest
import s3

pytest.register_assert_rewrite("catalogs", "new_rows", "stores", "support")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a tablé.lance"


@pytest.fixture
def table(request, tmp_path):
    """A table in the kind of catalogue that the test's parameter names."""
    from catalogs import home

    with home(request.param, tmp_path / "db") as empty:
        yield empty.create()


@pytest.fixture(scope="module")
def moto():
    with s3.moto() as server:
        yield server


@pytest.fixture
def aws():
    """A bucket that a test can make misbehave, with the URIs of a database and of a table in it."""
    from catalogs import Aws

    server = Aws()
    server.database, server.flags = f"s3://{server.bucket}/db", s3.flags(server.options)
    server.uri = f"{server.database}/docs.lance"
    yield server
    server.close()
