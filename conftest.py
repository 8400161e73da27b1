from importlib.util import find_spec

import pytest

_ABSENT = [name for name in ("llvmlite", "pygraphviz") if find_spec(name) is None]


@pytest.fixture(autouse=True)
def _docstring_examples_write_to_a_scratch_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip what needs an extra that this platform has no wheel of. CI insists on both."""
    try:
        return (yield)
    except ImportError as error:
        for name in _ABSENT:
            if str(error).startswith(f"this needs {name}"):
                pytest.skip(f"needs {name}")
        raise
