"""Pictures of a graph, and of a network's neurons."""

import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from tinygrad_bp import Value, datasets, draw, draw_neurons, explain, nn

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


def test_neurons_show_the_hand_derived_activations_and_deltas(example, tmp_path):
    model, x, y = (
        example("iris").network(np.random.default_rng(0)),
        datasets.iris()[0][0],
        np.eye(3)[0],
    )
    W, b, V, c = (p.numpy() for p in model.parameters())
    h = 1 / (1 + np.exp(-(W @ x + b)))
    o = 1 / (1 + np.exp(-(V @ h + c)))
    delta_o = (y - o) * o * (1 - o)
    delta_h = h * (1 - h) * (delta_o @ V)

    picture = draw_neurons(model, nn.half_squared_error, x, y)
    svg = ElementTree.fromstring(picture._repr_svg_())
    shown = {
        part.findtext("{*}title"): part.findtext(".//{*}text") for part in svg.iterfind(".//{*}g")
    }
    for name, numbers, form in [
        ("n0", x, "{:.3g}"), ("n1", h, "{:.3g}"), ("n2", o, "{:.3g}"),
        ("delta1", delta_h, "δ {:.3g}"), ("delta2", delta_o, "δ {:.3g}"),
    ]:  # fmt: skip
        assert [shown[f"{name}_{j}"] for j in range(len(numbers))] == [*map(form.format, numbers)]
    assert picture.dot.count(" -- ") == W.size + V.size
    assert re.search(rf"n1_7 -- n2_2 .*weight\[2, 7\] = {V[2, 7]:.4g}", picture.dot)
    assert draw_neurons(model, nn.half_squared_error, x[None], y[None]).dot == picture.dot
    picture.save(tmp_path / "neurons.png")
    assert (tmp_path / "neurons.png").read_bytes().startswith(b"\x89PNG")


def test_neurons_of_layers_written_by_hand_or_wide():
    class Dense(nn.Module):
        def __init__(self, like):
            self.weight, self.bias = Value(like.weight.data.T), Value(like.bias.data)

        def forward(self, x):
            return x @ self.weight + self.bias

    first, last, x = nn.Linear(30, 2), nn.Linear(2, 3), np.ones(30)
    built_in, by_hand = (
        draw_neurons(nn.Sequential(f(first), np.tanh, f(last)), nn.cross_entropy, x, 1).dot
        for f in (lambda layer: layer, Dense)
    )
    assert re.sub(r"Linear\(.*?\)", "Dense", built_in) == by_hand
    assert "and 6 more" in by_hand


def test_what_has_no_picture_of_neurons_is_refused():
    inner = nn.Linear(2, 2)
    residual = nn.Sequential(nn.Linear(2, 2), lambda h: h + inner(h))
    from_the_input = nn.Sequential(lambda x: x + inner(x))
    residual.inner = from_the_input.inner = inner
    for model, rows, words in [
        (nn.Linear(2, 2), 5, r"one sample, such as x\[:1\]"),
        (nn.LayerNorm(2), 1, "takes dense layers"),
        (residual, 1, "a plain chain"),
        (from_the_input, 1, "a plain chain"),
        (nn.Sequential(inner, lambda h: h[:, ::-1]), 1, "a plain chain"),
    ]:
        with pytest.raises(ValueError, match=words):
            draw_neurons(model, nn.mse_loss, np.ones((rows, 2)), np.ones((rows, 2)))
