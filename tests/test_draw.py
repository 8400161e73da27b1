"""Pictures of a graph, and of a network's neurons."""

import re
import sys
from xml.etree import ElementTree

import pytest

from tinygrad_bp import Value, draw, explain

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


@pytest.mark.parametrize("label", ["a\u3000b", "a\xa0b", "👩\u200d🔬", "a\u200cb", "a\xadb"])
def test_labels_show_as_typed(label):
    x = Value(1.0, label)
    assert label in texts(draw(-x)._repr_svg_())
    assert f"back to {label}\n" in str(explain(-x))


def test_a_label_from_right_to_left_is_fenced_off():
    x = Value(1.0, "שלום")
    step = explain(x - 1, wrt="שלום")[0]
    assert (step.forward, step.target_label) == ("\u2068שלום\u2069 - 1", "שלום")
    assert explain(-Value(1.0, "a\u202eb"))[0].target_label == r"a\u202eb"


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
