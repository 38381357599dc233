import os
import threading

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "wids", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("wids")

# Cloud clients must never look for real credentials, or probe a metadata address.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_DEFAULT_REGION="us-east-1",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    AZURE_STORAGE_ACCOUNT_KEY="dGVzdGtleQ==",
    HF_ENDPOINT="http://127.0.0.1:1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has a cache of its own, whose limit does not depend on how full the disk is."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("WIDS_CACHE", str(folder))
    monkeypatch.setenv("WIDS_CACHE_SIZE", "50GB")
    return folder


@pytest.fixture(autouse=True)
def no_prefetching_afterwards():
    """A download from a server that has gone would wait out the outage during later tests."""
    yield
    for thread in threading.enumerate():
        if thread.name == "wids-prefetch" and (work := getattr(thread, "_target", None)):
            work.__self__.abandon()
