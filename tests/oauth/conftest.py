import pytest
from web_support import Issuer, WebPuppet


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def server(issuer):
    with WebPuppet(issuer=issuer) as server:
        yield server
