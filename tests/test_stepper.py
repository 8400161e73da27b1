"""The page that steps through a graph, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
import scipy.special
from cases import CASES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tinygrad_bp import Op, Value, datasets, draw, jit, nn, ops
from tinygrad_bp.study.stepper import page as stepper

SIZES = [(1366, 680), (390, 720)]

# What a script can do to a page, and what a reader would see there.
READER = """
const el = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const press = (key) =>
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
const click = (x, more) => x.dispatchEvent(new MouseEvent("click", {bubbles: true, ...more}));
const wait = () => new Promise((resolve) => setTimeout(resolve, 300));
const isVisible = (x) => getComputedStyle(x).visibility === "visible";
const textIn = (x) => all("text", x).filter(isVisible).map((text) => text.textContent);
const boxNamed = (name) => all(".node").find((x) => textIn(x)[0].split(" ")[0] === name);
const stepNumber = () => Number(/step (\\d+)/.exec(el("position").textContent)[1]);
const advanceTo = (text) => {
  while (!el("line").textContent.includes(text) && !el("next").disabled) press("ArrowRight");
};
const isInView = (x) => {
  const box = x.getBoundingClientRect(), pane = el("graph"), view = pane.getBoundingClientRect();
  return box.width > 0 && box.left >= Math.max(view.left, 0) && box.top >= Math.max(view.top, 0)
    && box.right <= Math.min(view.left + pane.clientWidth, innerWidth)
    && box.bottom <= Math.min(view.top + pane.clientHeight, innerHeight);
};
const look = () => ({
  line: el("line").textContent,
  element: all("#element div div").map((x) => x.textContent.slice(2)),
  grids: Object.fromEntries(all("figure").map((x) => [x.firstChild.firstChild.textContent, {
    cells: all("td", x).map((cell) => cell.textContent),
    marked: all("td.marked", x).map((cell) => cell.title.split(" = ")[0]),
    note: x.querySelector("small").textContent,
  }])),
});
"""


@pytest.fixture
def browse(tmp_path):
    """Opens a drawing's page in a frame of some size, and gives what a script in it returns."""
    names = ["chromium", "chromium-browser", "google-chrome"]
    browser = next(filter(None, map(shutil.which, names)), None)
    if browser is None:
        pytest.skip("no Chromium on the PATH")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["virtual-time-budget=20000", f"user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")  # it will not start as root without

    def run(drawing, script, size=SIZES[0], address=""):
        page, window = tmp_path / "page.html", tmp_path / "window.html"
        if isinstance(drawing, str):
            page.write_text(f"<meta charset=utf-8>{drawing}", "utf-8")
        else:
            drawing.save(page)
        with page.open("a", encoding="utf-8") as file:
            file.write(
                f"<script>(async () => {{ {READER} {{ {script} }} }})()"
                ".then((seen) => ({seen}), (error) => ({error: error.stack}))"
                ".then((result) => parent.postMessage(JSON.stringify(result), '*'))</script>"
            )
        window.write_text(
            "<script>onmessage = ({data}) => document.querySelector('pre').textContent = data"
            f"</script><pre></pre><iframe width={size[0]} height={size[1]} "
            f"src='page.html{address}'></iframe>"
        )
        command = [browser, *[f"--{flag}" for flag in flags], window.as_uri()]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=240)
        result = json.loads(html.unescape(re.search("(?s)<pre>(.*)</pre>", done.stdout)[1]))
        assert "error" not in result
        return result["seen"]

    return run


def scalar_net():
    rng = np.random.default_rng(0)
    values = [
        Value(x, f"a rather long name, as it is for the input number {x:.9f}") for x in (1, 2)
    ]
    values = [values[0] * values[1], values[0] + values[1]]
    for width in (6, 7, 3, 1):
        values = [
            sum((Value(rng.normal()) * x for x in values), Value(0.1)).tanh() for _ in range(width)
        ]
    return values[0]


def tensor_net():
    layers = [x for _ in range(8) for x in (nn.Linear(30, 30), nn.GELU())]
    return nn.cross_entropy(nn.Sequential(*layers)(np.eye(30)), np.arange(30))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("net", "least"), [(scalar_net, 500), (tensor_net, 70)])
def test_the_active_box_is_in_view_at_every_step(browse, size, net, least):
    script = """
    const lost = [];
    let count = 1;
    if (!all(".node.lit").some(isInView)) lost.push(1);
    for (const key of ["ArrowRight", "ArrowLeft"]) {
      while (key === "ArrowRight" ? !el("next").disabled : stepNumber() > 2) {
        press(key);
        count = Math.max(count, stepNumber());
        const lit = all(".node.lit");
        if (lit.length !== 1 || !isInView(lit[0])) lost.push(stepNumber());
      }
    }
    const before = all(".node").every(isInView);
    el("fit").click();
    const {scrollWidth, scrollHeight} = document.documentElement;
    return [count, lost, before, all(".node").every(isInView), [scrollWidth, scrollHeight]];
    """
    count, lost, fits_by_chance, fits, extent = browse(draw(net()), script, size)
    assert count > least
    assert (lost, fits_by_chance, fits, extent) == ([], False, True, list(size))


@pytest.mark.parametrize("size", SIZES)
def test_an_iris_step_shows_the_hand_derived_numbers(browse, size, example):
    model = example("iris").network(np.random.default_rng(0))
    x, y = datasets.iris()[0][0], np.array([1.0, 0, 0])
    W, b, V, c = (p.numpy() for p in model.parameters())
    h = 1 / (1 + np.exp(-(W @ x + b)))
    o = 1 / (1 + np.exp(-(V @ h + c)))
    delta_o = (y - o) * o * (1 - o)
    delta_h = h * (1 - h) * (delta_o @ V)

    script = """
    return ["a2 = ", "to a1", "to 2.weight", "to z1", "to 0.weight"].map((text) => {
      advanceTo(text);
      click(all(".result td").at(-2));
      return look();
    });
    """
    loss = nn.half_squared_error(model(Value(x, "x", requires_grad=False)), y)
    forward, to_h, to_V, to_z, to_W = browse(draw(loss, model), script, size)
    for view, title, expected in [
        (forward, "a2", o),
        (to_h, "g, the gradient of z2", -delta_o),
        (to_h, "2.weight", V),
        (to_V, "a1", h),
        (to_V, "contribution to 2.weight", -np.outer(delta_o, h)),
        (to_z, "contribution to z1", -delta_h),
        (to_W, "contribution to 0.weight", -np.outer(delta_h, x)),
    ]:
        assert list(map(float, view["grids"][title]["cells"])) == [
            float(f"{number:.4g}") for number in expected.flat
        ]

    symbols, numbers, result = to_h["element"]
    assert symbols == " + ".join(f"g[{k}] * 2.weight[{k}, 14]" for k in range(3))
    assert_allclose([eval(numbers), float(result)], -delta_o @ V[:, 14], rtol=2e-5)
    assert [grid["marked"] for grid in to_h["grids"].values()] == [
        ["g[0]", "g[1]", "g[2]"],
        [f"2.weight[{k}, 14]" for k in range(3)],
        ["contribution[14]"],
    ]
    assert to_z["element"][0] == "g[14] * a1[14] * (1 - a1[14])"
    assert to_W["element"][0] == "g[15] * x[2]"


def test_buttons_keys_slider_boxes_and_the_address(browse):
    script = """
    const slide = (to) => {
      el("slider").value = to;
      el("slider").dispatchEvent(new Event("input"));
    };
    const seen = [stepNumber()];
    for (const action of [
      () => el("next").click(), () => el("previous").click(), () => press("End"),
      () => press("ArrowRight"), () => press("Home"), () => press("ArrowLeft"),
      () => el("backward").click(), () => slide(1), () => press("b"),
      () => click(boxNamed("x")), () => click(boxNamed("x")), () => click(boxNamed("v1")),
      () => click(boxNamed("v1")),
    ]) { action(); seen.push(stepNumber()); }
    await wait();
    const address = location.hash;
    location.hash = "step=5";
    await wait();
    const legends = [el("legend").innerText && el("legend").offsetHeight];
    el("help").click();
    return [seen, address, stepNumber(), legends[0], el("legend").offsetHeight > 0];
    """
    x = Value(3.0, "x")
    seen, *rest = browse(draw(x * x + 1), script, address="#step=3")
    assert seen == [3, 4, 3, 7, 7, 1, 1, 4, 2, 4, 6, 7, 5, 2]
    assert rest == ["#step=2", 5, 0, True]


def test_gradients_build_up_and_arrows_turn_round(browse):
    script = """
    const middle = (x) => { const box = x.getBoundingClientRect(); return box.left + box.right; };
    return Array.from({length: 7}, () => {
      const pointsBack = all(".edge").map((edge) =>
        all("polygon", edge).filter(isVisible)
          .map((x) => middle(x) < middle(edge.querySelector("path"))));
      const view = {...look(), x: textIn(boxNamed("x")), v1: textIn(boxNamed("v1")), pointsBack};
      press("ArrowRight");
      return view;
    });
    """
    x = Value(3.0, "x")
    seen = browse(draw(x * x + 1), script)
    assert [view["v1"][1:] for view in seen[:2]] == [[], ["value 9"]]
    assert seen[1]["element"] == ["x * x", "3 * 3", "9"]
    assert [view["x"][2:] for view in seen[4:]] == [[], ["grad 3 so far"], ["grad 6"]]
    assert seen[2]["pointsBack"] == [[False]] * 3
    assert seen[5]["pointsBack"] == [[True], [False], [True]]


def test_uses_outside_the_picture_are_named(browse):
    x = Value(2.0, "x")
    script = 'press("End"); return [look().line, textIn(boxNamed("x"))]'
    line, box = browse(draw(2 * (x * x) + x, depth=1), script)
    assert "2 of 3, lie outside the picture. With all of them the gradient is 9" in line
    assert box[2] == "grad 9"


def test_labels_stay_text_and_stay_in_their_place(browse):
    label = '</script></svg><img src=x onerror="document.title=1"><!--arrays--> $& $1'
    script = """
    press("ArrowRight");
    const text = el("line").firstChild, range = document.createRange();
    const leftOf = (piece) => {
      range.setStart(text, text.data.indexOf(piece));
      range.setEnd(text, text.data.indexOf(piece) + 1);
      return range.getBoundingClientRect().left;
    };
    const inOrder = leftOf("ש") < leftOf("-") && leftOf("-") < leftOf("7");
    press("ArrowRight");
    await wait();
    return [inOrder, look(), document.title];
    """
    in_order, view, title = browse(draw((Value(1.0, "שלום") - 7) * Value(2.0, label)), script)
    assert in_order
    assert label in view["line"]
    assert label in view["grids"]
    assert label in view["element"][0]
    assert title != "1"


def test_a_large_tensor_is_a_heat_map_with_numbers_on_demand(browse):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(64, 784)), Value(rng.normal(size=(784, 128)), "W")
    script = """
    advanceTo("back to W");
    const map = document.querySelector(".result canvas"), box = map.getBoundingClientRect();
    click(map, {clientX: box.right, clientY: box.bottom + 1});
    return [look(), document.querySelector("#element b").textContent];
    """
    view, name = browse(draw(np.tanh(x @ weight).sum()), script)
    expected = x.T @ (1 - np.tanh(x @ weight.data) ** 2)
    assert name == "contribution[783, 127]"
    assert view["element"][0].count("*") == 64
    assert_allclose([eval(text) for text in view["element"][1:]], expected[-1, -1], rtol=1e-4)
    cells = view["grids"]["contribution to W"]["cells"]
    assert_allclose(list(map(float, cells)), expected[-8:, -5:].ravel(), rtol=5e-4)


def test_a_page_keeps_to_its_limit(browse, tmp_path, monkeypatch):
    weight = Value(np.arange(1.0, 2000 * 1000 + 1).reshape(2000, 1000), "W")
    drawing = draw((weight * weight).sum())
    script = 'return [0, 1].map(() => (press("ArrowRight"), look()))'
    product, total = browse(drawing, script)
    assert total["element"] == ["2.66667e+18"]
    view = product["grids"]["W"]
    down, across = map(int, re.findall(r"in (\d+)", view["note"]))
    assert list(map(float, view["cells"][:6])) == [*range(1, 5 * across, across), 1 + 1000 * down]
    drawing.save(tmp_path / "large.html")
    assert 5e6 < (tmp_path / "large.html").stat().st_size <= 10e6
    monkeypatch.setattr(stepper, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match=r"too many steps.*depth="):
        drawing.save(tmp_path / "large.html")


softsign = Op("softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)
differences = Op(  # neither its forward nor its rule can be traced
    "differences",
    lambda x: np.convolve(np.asarray(x), [3, -1], "valid"),
    lambda g, out, x: np.convolve(np.asarray(g), [-1, 3]),
)


def test_what_is_written_out(browse):
    m, v = Value(np.arange(6.0).reshape(2, 3), "m"), Value([1.0, 2.0, 3.0], "v")
    expected = {  # the last element of the result, and of the last contribution
        "m[1, 0] * v[0] + m[1, 1] * v[1] + m[1, 2] * v[2]":
            (m @ v, "g[0] * m[0, 2] + g[1] * m[1, 2]"),
        "m[1, 2] + v[2]": (m + v, "g[0, 2] + g[1, 2]"),
        "v[2]": (v[[2, 0, 2]], "g[0] + g[2]"),
        "v[0]": (v[:1], "0"),
        "m[0, 2] + m[1, 2]": (m.sum(axis=0), "g[2]"),
        "mean(m[1, 0], m[1, 1], m[1, 2])": (m.mean(axis=1), "g[1] / 3"),
        "v[2] / (1 + abs(v[2]))": (softsign(v), "g[2] / (1 + abs(v[2])) ** 2"),
        "prod(v[0], v[1], v[2])": (v.prod(), "g * 2"),
        "differences(v[1], v[2])": (differences(v), "g[1] * 3"),
    }  # fmt: skip
    (*_, tie), *found = written_out(
        browse, [Value([3.0, 3.0], "t").max()] + [value for value, _ in expected.values()]
    )
    names = {"g": 1.0, "v1": 3.0, "t": [3.0, 3.0], "where": np.where}
    assert eval(tie["symbols"][0], names) == 0.5
    assert [(steps[0]["symbols"][-1], steps[-1]["symbols"][-1]) for steps in found] == [
        (forward, backward) for forward, (_, backward) in expected.items()
    ]


def test_a_jitted_call_has_numbers_but_no_formula(browse):
    script = 'press("ArrowRight"); const first = look(); press("End"); return [first, look()]'
    seen = browse(draw(jit(lambda x: x * x)(Value([3.0, 1.0])), depth=9), script)
    assert seen[-1]["element"][-1] == "6"


def written_out(browse, values, seeds=None):
    """For each Value and each step on its page, the first 30 elements as elements.js has them."""
    pages = []
    for value, seed in zip(values, seeds or [None] * len(values), strict=True):
        steps = stepper._Steps(draw(value, seed=seed)._view)
        with_recipes = [step for step in (*steps.forward(), *steps.backward()) if "recipe" in step]
        pages.append([with_recipes, steps.arrays.packed(10**7)])
    source = files("tinygrad_bp.study.stepper").joinpath("elements.js").read_text("utf-8")
    script = """
    return pages.map(([steps, arrays]) => steps.map((step) => {
      const stored = (number) => new Stored(arrays[number]);
      const listed = ({array}) => [...stored(array).numbers].map(String);
      const results = listed(step.result).slice(0, 30);
      const grids = Object.values(step.grids).filter(Boolean);
      return {
        line: step.lines[0], results,
        grids: grids.map((grid) => [grid.symbol, stored(grid.array).shape, listed(grid)]),
        symbols: results.map((_, place) => writtenOut(step, place, stored)?.symbols ?? null),
      };
    }));
    """
    return browse(f"<script>{source}; const pages = {json.dumps(pages)}</script>", script)


def _of_all(function):
    return lambda *args: function(np.array(args))


# The functions in a formula. Those of a whole matrix are only named, and cannot be evaluated.
FUNCTIONS = vars(np) | vars(ops) | {"scipy": scipy, "normal_cdf": scipy.special.ndtr}
FUNCTIONS |= {name: _of_all(getattr(np, name)) for name in ("mean", "max", "min", "prod", "argmax")}
ONLY_NAMED = re.compile(r"(solve|inv|pinv|cholesky|eigh|eigvalsh|svd|svdvals|qr|s?log_?det|det)\(")


def test_every_operation_is_written_out_and_comes_to_its_number(browse):
    values, seeds = [], []
    for name in [name for name in CASES if name not in ("vmap", "jit")]:

        @settings(max_examples=4)
        @given(data=st.data())
        def collect(name, data):
            f, shapes = CASES[name](data.draw)
            rng = np.random.default_rng(0)
            values.append(f(*[Value(rng.uniform(-2, 2, shape)) for shape in shapes]))
            seeds.append(rng.normal(size=values[-1].shape))

        collect(name)

    count, wrong = 0, {}
    for step in [step for steps in written_out(browse, values, seeds) for step in steps]:
        names = {
            symbol: np.array(list(map(float, numbers))).reshape(shape)[()]
            for symbol, shape, numbers in step["grids"]
        }
        for formula, result in zip(step["symbols"], map(float, step["results"]), strict=True):
            if ONLY_NAMED.match(formula) or "…" in formula:
                continue
            try:
                with np.errstate(all="ignore"):
                    found = float(eval(formula, dict(FUNCTIONS), names))
            except Exception as error:
                wrong[step["line"]] = formula, error
                continue
            count += 1
            if not np.isclose(found, result, 1e-4, 1e-4, equal_nan=True):  # numbers have 6 digits
                wrong[step["line"]] = formula, found, result
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert count > 5000
