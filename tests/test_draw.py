"""Pictures, and the page that steps through a graph."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tinygrad_bp import Value, draw

HOSTILE = [
    '</svg><script>document.title="ran"</script>',
    r'a\N "b" &lt; {c|d} $1',
    "<!--STEPS-->\x00",
]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_every_format(tmp_path):
    x = Value(3.0, "x")
    square = x * x
    x.data = 5  # the picture is of the graph as it was built
    drawing = draw(square)
    assert sorted(texts(drawing._repr_svg_())) == sorted(
        ["x", "value 3", "grad 6", "v1 = x * x", "value 9", "grad 1", " ×3 ", " ×3 "]
    )
    starts = {"svg": b"<?xml", "PNG": b"\x89PNG", "dot": b"digraph", "html": b"<!DOCTYPE html>"}
    for suffix, start in starts.items():
        drawing.save(tmp_path / f"graph.{suffix}")
        assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(start)
    assert not re.search(r"(src|href)=", (tmp_path / "graph.html").read_text("utf-8"))
    with pytest.raises(ValueError, match=r"\.svg"):
        drawing.save(tmp_path / "graph.pdf")


@pytest.mark.parametrize("label", HOSTILE)
def test_labels_stay_text(label):
    assert label.replace("\x00", r"\x00") in texts(draw(-Value(1.0, label))._repr_svg_())


def test_a_large_graph_is_refused_and_can_be_drawn_in_part():
    total, weights = Value(0.0), [Value(1.0) for _ in range(400)]
    for weight in weights:
        total = total + weight
    with pytest.raises(ValueError, match=r"more than 300 Values.*depth=.*wrt="):
        draw(total)
    assert "of 7 Values" in repr(draw(total, depth=3))
    assert "of 5 Values" in repr(draw(total, wrt=weights[-2]))


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[viz\]"'):
        draw(Value(1.0)).save(tmp_path / "graph.svg")


# Added to the page: it presses buttons and keys, and notes what a reader would see after each.
DRIVER = """<script>
const press = (key) => () =>
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
const click = (id) => () => document.getElementById(id).click();
const actions = [press("ArrowLeft"), click("next"), press("ArrowRight"), click("next"),
  click("next"), press("End"), press("ArrowRight"), click("previous"),
  press("ArrowLeft"), press("Home")];
const seen = actions.map((action) => {
  action();
  return {
    title: document.title,
    position: document.getElementById("position").innerText,
    line: document.getElementById("line").innerText,
    lit: [...document.querySelectorAll(".edge")]
      .filter((edge) => getComputedStyle(edge.querySelector("path")).strokeWidth === "3px")
      .map((edge) => edge.id),
    shown: [...document.querySelectorAll("svg text")]
      .filter((text) => getComputedStyle(text).visibility === "visible")
      .map((text) => text.textContent),
  };
});
document.body.textContent = JSON.stringify(seen);
</script>"""


def test_the_stepper_in_a_browser(tmp_path):
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser is None:
        pytest.skip("no Chromium on the PATH")
    x, page = Value(3.0, HOSTILE[0]), tmp_path / "page.html"
    draw(x * x + 1).save(page)
    page.write_text(page.read_text("utf-8").replace("</body>", DRIVER + "</body>"), "utf-8")
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
    ]
    flags += [
        "disable-component-update",
        "disable-sync",
        f"user-data-dir={tmp_path / 'profile'}",
        "dump-dom",
    ]
    flags += ["no-sandbox"] * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )  # it will not start as root without
    command = [browser, *[f"--{flag}" for flag in flags], page.as_uri()]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    seen = json.loads(html.unescape(re.search(r"<body[^>]*>(\[.*\])", dom)[1]))

    steps = [1, 2, 3, 4, 5, 7, 7, 6, 5, 1]
    assert [view["position"] for view in seen] == [
        f"{'forward' if step < 4 else 'backward'} pass, step {step} of 7" for step in steps
    ]
    assert [view["lit"] for view in seen[:8:]] == [
        [], ["n1_0", "n1_1"], ["n2_0"], [], ["n2_0"], ["n1_1"], ["n1_1"], ["n1_0"],
    ]  # fmt: skip
    assert ["value 9" in view["shown"] for view in seen[:2]] == [False, True]
    assert ["grad 6" in view["shown"] for view in seen[5:8]] == [True, True, False]
    assert "upstream 1 × local 3 = 3" in seen[5]["line"]
    assert HOSTILE[0] in seen[5]["line"]
    assert seen[0]["title"] != "ran"
