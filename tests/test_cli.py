"""From a table to a saved model and its predictions, through the command and from Python."""

import csv
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_bp import nn, save, tabular
from tinygrad_bp.cli import main
from tinygrad_bp.datasets import Table, read_table

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with pets.csv, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "pets.csv", "pets.csv")
    shutil.copy(FIXTURES / "pets-v1.npz", "model.npz")

    def run(command, **files):
        for name, text in files.items():
            Path(f"{name}.csv").write_text(text, encoding="utf-8")
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def test_training_says_what_it_did(run):
    status, out, _ = run("train pets.csv --out new.npz --plots plots --hidden 8,8 --epochs 60")
    assert status == 0
    for expected in [
        "classification into 2 classes",
        r"row +left out: it holds row numbers",
        r"name +left out: it is an identifier",
        r"weight +numbers, standardised .* 1 missing",
        r"sound +text, one-hot",
        r"epoch 60 of 60",
        r"true \\ predicted +cat +dog\n +cat +4 +0",
        r"\ntest accuracy: 100.0%\n$",
    ]:
        assert re.search(expected, out)
    assert sorted(path.name for path in Path("plots").iterdir()) == ["confusion.png", "loss.png"]
    assert [p.shape for p in tabular.TableModel.load("new.npz").net.parameters()[::2]] == [
        (8, 4),
        (8, 8),
        (2, 8),
    ]


@pytest.mark.parametrize(("name", "lowest"), [("iris", 90), ("rules", 97)])
def test_built_in_tables_in_a_process_of_their_own(tmp_path, name, lowest):
    command = [sys.executable, "-m", "tinygrad_bp", "train", name]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(re.fullmatch(r"test accuracy: (.*)%", out.splitlines()[-1])[1]) >= lowest


def test_regression_and_folds(run):
    table = "x,y\n" + "".join(f"{x},{1e6 + 500 * (x - 30) ** 2}\n" for x in range(1, 61))
    _, out, _ = run("train line.csv --folds 3 --out line.npz --plots plots", line=table)
    assert "regression" in out
    assert float(re.search(r"test RMSE: .*, R²: (.*)\n$", out)[1]) > 0.98
    _, out, _ = run("predict line.npz new.csv", new="X\n10\n")
    assert rows_of(out)[0] == ["prediction"]
    assert_allclose(float(rows_of(out)[1][0]), 1.2e6, rtol=0.03)


def test_the_task_follows_the_target_unless_told():
    table = Table({"x": np.linspace(0, 1, 30), "y": np.arange(30) // 10 + 1})
    assert tabular.train(table, epochs=1).model.classes == ["1", "2", "3"]
    assert tabular.train(table, epochs=1, task="regress").model.classes == []
    assert tabular.train(table, "X", epochs=1).model.classes == []


def test_scaling_is_fitted_on_the_training_rows_only():
    x = np.random.default_rng(0).normal(size=50)
    result = tabular.train(Table({"x": x, "y": 2 * x}), epochs=1)
    trained_on = np.setdiff1d(x, result.truth / 2)
    assert len(trained_on) == 40
    assert_allclose(result.model.inputs[0][1:3], [trained_on.mean(), trained_on.std()])
    assert_allclose(result.model.target.mean, 2 * trained_on.mean())


def test_a_seed_repeats_a_run():
    table = read_table(FIXTURES / "pets.csv")
    losses = [tabular.train(table, epochs=2, seed=seed).histories[0].loss for seed in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_format_version_1_opens_whole():
    model = tabular.TableModel.load(FIXTURES / "pets-v1.npz")
    predictions = model.predict(Table({"weight": [4, 30, np.nan], "sound": ["meow", "woof", ""]}))
    assert (model.activation, model.layout) == ("tanh", ["row", "name", "weight", "sound", "kind"])
    assert predictions.values.tolist()[:2] == ["cat", "dog"]
    assert_allclose(
        predictions.probabilities[:, 0], [0.772716804627, 0.170726605463, 0.453221348244], rtol=1e-9
    )


def test_columns_are_matched_by_name(run):
    _, plain, notices = run("predict model.npz a.csv", a="weight,sound\n4.5,meow\n30,woof\n")
    assert [row[0] for row in rows_of(plain)] == ["prediction", "cat", "dog"]
    assert rows_of(plain)[0][1:] == ["probability_cat", "probability_dog"]
    assert notices == ""
    assert (
        run("predict model.npz b.csv", b="SOUND;extra;Weight\nMeow;1;4,5\nwoof;x;30\n")[1] == plain
    )
    assert run("predict model.npz c.csv", c="1,Tom,4.5,meow\n2,Rex,30,woof\n")[1] == plain
    assert run("predict model.npz a.csv --out out.csv")[1] == ""
    assert Path("out.csv").read_text() == plain


def test_every_row_gets_a_prediction_and_notices_go_to_standard_error(run):
    _, out, notices = run("predict model.npz a.csv", a="weight,sound\n,meow\n30,moo\nNA,\n")
    assert len(rows_of(out)) == 4
    assert re.search("not seen in training.*line 3: 'moo'", notices)
    assert "'weight' is missing in 2 of 3 rows" in notices


def test_an_empty_cell_keeps_its_place_without_a_header(run):
    expected = run("predict model.npz a.csv", a="weight,sound\nNA,woof\n")[1]
    assert run("predict model.npz b.csv", b="7,Rex,,woof\n")[1] == expected
    assert run("predict model.npz b.csv", b="7,Rex,,woof,\n")[1] == expected
    assert "empty rows" in run("predict model.npz a.csv", a="weight,sound\n1,woof\n,\n2,woof\n")[2]


def test_units_must_stay_the_same(run):
    run("train t.csv --out t.npz", t="w,y\n" + "1.5 kg,a\n9 kg,b\n" * 5)
    assert "in lb, but in training it was in kg" in run("predict t.npz n.csv", n="w\n3 lb\n")[2]
    assert "took 'w' to be in kg" in run("predict t.npz n.csv", n="w\n3\n")[2]


def test_years_and_tick_boxes_are_learned_from():
    ticked = ["yes", "", ""] * 10
    table = Table(
        {
            "year": range(1990, 2020),
            "userid": np.arange(30) * 7,
            "box": ticked,
            "y": [bool(t) for t in ticked],
        }
    )
    result = tabular.train(table)
    assert [encoder.name for encoder in result.model.inputs] == ["year", "box"]
    assert result.accuracy == 1


def test_a_tiny_table_can_be_learned():
    xor = Table({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert tabular.train(xor, folds=2).model.predict(xor).values.tolist() == ["0", "1", "1", "0"]


def test_formulas_stay_text(run):
    labels = ["=1+1", "@x", "-1", "+A1"]
    table = "x,y\n" + "".join(f"{i % 4 + i / 1000},{labels[i % 4]}\n" for i in range(40))
    run("train f.csv --out f.npz --epochs 200", f=table)
    rows = rows_of(run("predict f.npz f.csv")[1])
    assert [row[0] for row in rows[1:5]] == ["'=1+1", "'@x", "-1", "'+A1"]
    assert all(name.startswith("p") for name in rows[0])


@pytest.mark.parametrize(
    ("command", "table", "message"),
    [
        ("train nothing.csv", "", "nothing.csv: No such file"),
        ("train .", "", "directory"),
        ("train pets.csv --target colour", "", "no column 'colour'.*'weight'"),
        ("train pets.csv --ignore colour", "", "no column 'colour'"),
        ("train pets.csv --ignore kind --target kind", "", "ignored"),
        ("train pets.csv --ignore weight sound", "", "no column to learn"),
        ("train t.csv", "a,b\n", "no rows"),
        ("train t.csv", "a,b\n1.5,x\n2,x\n3,x\n4,x\n", "only one class"),
        ("train pets.csv --target name", "", "too many for classes"),
        ("train pets.csv --task regress", "", "holds text"),
        ("train pets.csv --lr -1", "", "learning rate"),
        ("train pets.csv --lr 1e300 --optimizer sgd", "", "finite.*--lr"),
        ("train pets.csv --hidden 0", "", "hidden size"),
        ("train pets.csv --hidden 99999 99999", "", "limit"),
        ("train pets.csv --folds 1", "", "folds"),
        ("train pets.csv --epochs x", "", "--epochs"),
        ("train pets.csv --encoding nope", "", "encoding"),
        ("train pets.csv --out pets.csv", "", "overwrite"),
        ("train pets.csv --out nowhere/m.npz", "", "folder"),
        ("predict model.npz t.csv", "weight,colour\n1,red\n", "missing the column 'sound'"),
        ("predict model.npz t.csv", "weight,sound\nheavy,woof\n", "line 2, column 1"),
        ("predict pets.csv pets.csv", "", "damaged"),
        ("predict model.npz pets.csv --out model.npz", "", "overwrite"),
        ("", "", "train,predict"),
    ],
)
def test_a_mistake_gives_one_line_and_keeps_the_model(run, command, table, message):
    if command.startswith("train") and "--out" not in command:
        command += " --out model.npz"
    status, _, errors = run(command, t=table)
    assert status in (1, 2)
    assert re.fullmatch(f"tinygrad-bp.*{message}.*\n", errors)
    assert Path("model.npz").read_bytes() == (FIXTURES / "pets-v1.npz").read_bytes()


def test_damaged_models(run):
    arrays = dict(np.load("model.npz"))
    for change in (
        {"table_model": np.array(b"{}")},
        {"0.bias": np.ones(1)},
        {"2.bias": [np.nan] * 2},
    ):
        np.savez("broken.npz", **arrays | change)
        assert "broken.npz is damaged" in run("predict broken.npz pets.csv")[2]
    save(nn.Linear(1, 1), "weights.npz")
    assert "weights alone" in run("predict weights.npz pets.csv")[2]


@pytest.mark.parametrize("header", ["age,education,y\n", ""])
def test_predict_knows_that_a_label_is_no_header(run, header):
    rows = "".join(f"{20 + i},{['School,a', '11th,b', 'College,a'][i % 3]}\n" for i in range(30))
    run("train t.csv --out t.npz --keep 1", t=header + rows)
    named = "age,education\n" if header else "column 1,column 2\n"
    for new in ("33,School\n41,11th\n", "33,Home\n41,11th\n", ",School\n41,11th\n"):
        status, out, _ = run("predict t.npz n.csv", n=new)
        assert (status, len(rows_of(out))) == (0, 3)
        assert out == run("predict t.npz n.csv", n=named + new)[1]


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (np.arange(396) % 18 + 3, 0),
        (np.r_[1:21, np.arange(380) % 8 + 6], 0),
        (np.arange(396) % 15 + 1, 15),
        (np.arange(396) % 4 * 25, 4),
    ],
)
def test_marks_are_regressed_on_and_numbered_classes_are_not(values, classes):
    table = Table({"x": np.linspace(0, 1, len(values)), "y": values})
    assert len(tabular.train(table, epochs=1).model.classes) == classes


@pytest.mark.parametrize("folds", [None, 5])
def test_equal_inputs_stay_on_one_side_of_a_split(folds):
    rng, rows = np.random.default_rng(0), np.tile(np.arange(60), 4)
    columns = {f"x{i}": rng.normal(size=60) for i in range(12)}
    columns["x0"][:9] = np.nan
    columns |= {"text": rng.choice(["u", "v"], 60), "y": rng.integers(0, 2, 60)}
    table = Table({"id": np.arange(240)} | {name: x[rows] for name, x in columns.items()})
    result = tabular.train(table, folds=folds)
    assert len(result.truth) == (240 if folds else 48)
    assert result.accuracy < 0.8
    assert (result.model.predict(table).values.astype(float) == table["y"]).mean() > 0.97


def test_a_handful_of_cases_is_split_by_rows():
    a, b = np.tile([[0, 0, 1, 1], [0, 1, 0, 1]], 25)
    assert tabular.train(Table({"a": a, "b": b, "y": a ^ b})).accuracy == 1


def test_the_score_stands_beside_that_of_guessing(run):
    noise = np.random.default_rng(0).normal(size=500)
    table = "x,y\n" + "".join(
        f"{x},{'common' if i % 50 else 'rare'}\n" for i, x in enumerate(noise)
    )
    assert run("train t.csv", t=table)[1].splitlines()[-3:] == [
        "recall of each class: common 100.0%, rare 0.0%",
        "always answering the commonest class, common: 98.0%",
        "test accuracy: 98.0%",
    ]


def test_a_model_of_labels_alone_tells_a_header_from_a_row(run):
    run("train t.csv --out t.npz", t="low,2,a\nhigh,more,b\nlow,4,a\n" * 10)
    expected = run("predict t.npz n.csv", n="low,2\nhigh,more\n")[1]
    assert len(rows_of(expected)) == 3
    assert run("predict t.npz n.csv", n="price,doors\nlow,2\nhigh,more\n")[1] == expected
    assert run("predict t.npz n.csv", n="low,2.0\nhigh,more\n")[1] == expected


def test_the_saved_model_has_seen_every_class():
    x = np.r_[1:11, 21:31, 51, 52, 99] + 0.5
    table = Table({"x": x, "y": list("a" * 10 + "b" * 10 + "ccd")})
    result = tabular.train(table)
    assert result.recall[3] == 0  # its only row was held back
    assert result.model.predict(table).values[-1] == "d"
