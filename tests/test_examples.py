"""The example scripts, and every Python block of the README and the docs."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_llvmlite

import tinygrad_bp
from tinygrad_bp import datasets
from tinygrad_bp.engine.numpy_api import FUNCTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_number(out):
    return float(re.search(r"([\d.]+)%?\n$", out)[1])


@pytest.mark.parametrize(
    ("script", "lowest", "pictures"),
    [
        ("iris.py", 95, 3),
        ("rules.py", 97, 2),
        ("custom_layer.py", 97, 1),
        ("attention.py", 99, 1),
        ("digits.py", 98, 3),
    ],
)
def test_networks_learn(run, script, lowest, pictures):
    out = run(script)
    assert out.splitlines()[-1].startswith("test accuracy: ")
    assert last_number(out) >= lowest
    assert len(list(Path("out").glob("*.png"))) == pictures


@needs_llvmlite
def test_the_gan_covers_the_ring(run):
    out = run("gan.py")
    assert last_number(out) > 85
    assert float(re.search(r"circle has (.*)%", out)[1]) > 8
    assert Path("out/gan.png").exists()


@pytest.mark.parametrize("has_scipy", [True, False])
def test_the_gaussian_process_finds_the_noise(run, monkeypatch, has_scipy):
    if not has_scipy:
        monkeypatch.setitem(sys.modules, "scipy", None)
    out = run("gaussian_process.py", "--no-plot")
    assert ("L-BFGS" in out) == has_scipy
    assert 0.08 < float(re.search(r"noise ([\d.]+)", out)[1]) < 0.12
    assert last_number(out) < 0.06


def test_the_other_examples(run):
    assert last_number(run("pinn.py", "--no-plot")) < 0.05
    assert [round(float(x)) for x in re.findall("says (.*)", run("xor.py"))] == [0, 1, 1, 0]
    assert "hit the cap of 20 epochs" in run("rules.py", "--recipe", "published", "--epochs", 20)
    assert float(re.search("all elements: (.*)", run("backprop_by_hand.py"))[1]) < 1e-14
    assert Path("out/backprop.html").exists() == (find_spec("pygraphviz") is not None)


@needs_llvmlite
def test_eager_and_compiled_print_the_same(run):
    arguments = ["iris.py", "--no-plot", "--epochs", 3]
    assert run(*arguments) == run(*arguments, "--eager")


def test_own_data(run):
    iris = Path(datasets.__file__).parent / "iris.dat"
    assert last_number(run("iris.py", "--no-plot", "--data", iris)) == last_number(
        run("iris.py", "--no-plot")
    )
    x, y = datasets.rules(2000, seed=5)
    np.savetxt("rules.csv", np.column_stack([np.arange(2000) + 1, x, y]), "%.10g", ",")
    assert last_number(run("rules.py", "--no-plot", "--data", "rules.csv")) >= 97
    with pytest.raises(SystemExit):
        run("rules.py", "--data", iris)


def test_with_numpy_alone_the_examples_name_the_extras(run, monkeypatch):
    for name in ("llvmlite", "matplotlib", "tqdm"):
        monkeypatch.setitem(sys.modules, name, None)
    out = run("rules.py", "--epochs", 3)
    assert '".[fast]"' in out
    assert '".[viz]"' in out
    assert last_number(out) > 60


def test_importing_loads_only_numpy_and_the_standard_library():
    code = (
        "import sys, numpy; before = set(sys.modules); import tinygrad_bp;"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*loaded - sys.stdlib_module_names)"
    )
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert set(out.split()) - {"numpy"} == {"tinygrad_bp"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.usefixtures("own_table")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_run_and_print_what_they_show(page, tmp_path, monkeypatch, capsys):
    """A text block straight after a Python block is its output; `...` stands for any lines."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for code, shown in re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        pattern = re.escape(shown).replace(re.escape("...\n"), "(?:.*\n)*")
        assert not shown or re.fullmatch(pattern, printed), printed
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_tour_quotes_the_source():
    """A `py` block starts with a path. A line of `...` stands for lines that are left out."""
    tour = (ROOT / "docs" / "internals.md").read_text("utf-8")
    quotes = re.findall(r"```py\n# (\S+)\n(.*?)```", tour, re.S)
    assert len(quotes) == tour.count("```py\n") > 0
    for path, quote in quotes:
        source = (ROOT / "tinygrad_bp" / path).read_text("utf-8")
        lines = [line.strip() for line in quote.splitlines()]
        pattern = "".join("(?:.*\n)+?" if x == "..." else f" *{re.escape(x)}\n" for x in lines)
        assert re.search(pattern, source), quote


def test_the_reference_names_everything_public():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text("utf-8")))
    modules = [
        tinygrad_bp,
        tinygrad_bp.nn,
        tinygrad_bp.optim,
        tinygrad_bp.ops,
        datasets,
        tinygrad_bp.tabular,
    ]
    names = {name for module in modules for name in module.__all__}
    assert not (names | {function.__name__ for function in FUNCTIONS}) - words
