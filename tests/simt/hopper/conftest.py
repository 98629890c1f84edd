import pytest


@pytest.fixture(autouse=True)
def _needs_hopper(request):
    if "device" in request.fixturenames and request.getfixturevalue("device").arch != "90":
        pytest.skip("needs compute capability 9.0")
