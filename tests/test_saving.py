"""save and load."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state, sigmoid_net

from tinygrad_bp import Value, fit, load, nn, optim, save

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("compile", BACKENDS)
@pytest.mark.parametrize("kind", [lambda p: optim.SGD(p, 0.1, momentum=0.9), optim.AdamW])
def test_training_continues_exactly(tmp_path, kind, compile):
    x, y = np.random.default_rng(0).random((2, 7, 3))

    def train(model, optimizer, epochs):
        fit(model, nn.mse_loss, optimizer, x, y, epochs, 2, shuffle=False, compile=compile)

    straight, first, second = (sigmoid_net(3, 5, 3) for _ in range(3))
    first.load_state_dict(straight.state_dict())
    train(straight, kind(straight.parameters()), 6)

    optimizer = kind(first.parameters())
    train(first, optimizer, 3)
    save(first, tmp_path / "model.npz")
    save(optimizer, tmp_path / "optimizer")
    optimizer = type(optimizer)(second.parameters(), lr=5)  # the settings come from the file
    load(second, tmp_path / "model.npz")
    load(optimizer, tmp_path / "optimizer")
    train(second, optimizer, 3)
    assert_same_state(straight, second, 0, 0)


def test_format_version_1_opens():
    model = nn.Linear(2, 1)
    optimizer = optim.Adam(model.parameters())
    load(model, FIXTURES / "linear-v1.npz")
    load(optimizer, FIXTURES / "adam-v1.npz")
    assert (model.weight.data.tolist(), model.bias.data.tolist()) == ([[1, 2]], [3])
    assert optimizer.param_groups[0]["betas"] == (0.5, 0.75)
    assert optimizer.state[model.weight]["exp_avg"].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (sigmoid_net(2, 3), "'2.weight' is missing"),
        (sigmoid_net(2, 3, 1, 1), "'4.weight' is unexpected"),
        (sigmoid_net(2, 3, 2), r"'2.weight' has shape \(2, 3\), not \(1, 3\)"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(tmp_path, other, message):
    model = sigmoid_net(2, 3, 1)
    optimizer, before = optim.Adam(model.parameters()), model[0].weight.numpy()
    save(other, tmp_path / "m.npz")
    with pytest.raises(ValueError, match=f"m.npz.*{message}"):
        load(model, tmp_path / "m.npz")
    assert (model[0].weight.data == before).all()
    save(optim.Adam(other.parameters(), lr=7), tmp_path / "o.npz")
    with pytest.raises(ValueError, match="sizes"):
        load(optimizer, tmp_path / "o.npz")
    assert optimizer.param_groups[0]["lr"] == 1e-3


def test_damaged_foreign_and_newer_files(tmp_path):
    model, path = nn.Linear(2, 1), tmp_path / "m.npz"
    save(model, path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:50],
        whole[:-10],
        whole.replace(model.bias.data.tobytes(), bytes(8)),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"m\.npz is damaged"):
            load(model, path)
    for extra, message in [({}, "no format version"), ({"__format_version__": 2}, "version 2"),
                           ({"pickled": np.array([{}])}, "pickle")]:  # fmt: skip
        np.savez(path, **model.state_dict(), **extra)
        with pytest.raises(ValueError, match=message):
            load(model, path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "m.npz"
    path.write_bytes(b"old")

    def fail(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(KeyboardInterrupt):
        save(nn.Linear(1, 1), path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("m.npz", b"old")]


def test_any_attribute_name_is_saved(tmp_path):
    model = nn.Module()
    model.file, model.allow_pickle = Value(1.0), np.ones(2)
    save(model, tmp_path / "m.npz")
    model.file.data = 0
    load(model, tmp_path / "m.npz")
    assert model.file.item() == 1


def test_no_flipped_bit_loads_other_weights(tmp_path):
    model, path = nn.Linear(100, 100), tmp_path / "m.npz"
    save(model, path)
    whole, loaded, refused = path.read_bytes(), nn.Linear(100, 100), 0
    for position in [*range(200), *range(len(whole) - 400, len(whole))]:
        raw = bytearray(whole)
        raw[position] ^= 2
        path.write_bytes(raw)
        try:
            load(loaded, path)
        except ValueError:
            refused += 1
        else:  # the bit was one of a date, say
            assert_same_state(model, loaded, 0, 0)
    assert refused > 300


def test_a_tied_weight_needs_one_array():
    untied, tied = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    tied[1].weight = tied[0].weight
    before = copy.deepcopy(tied)
    with pytest.raises(ValueError, match=r"'0\.weight' and '1\.weight' are tied"):
        tied.load_state_dict(untied.state_dict())
    assert_same_state(tied, before, 0, 0)


def test_saving_to_a_device():
    save(nn.Linear(1, 1), os.devnull)
    assert not os.path.isfile(os.devnull)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_to_a_pipe(tmp_path):
    model, loaded, pipe = nn.Linear(2, 2), nn.Linear(2, 2), tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        save(model, pipe)
    (tmp_path / "m.npz").write_bytes(received.result())
    load(loaded, tmp_path / "m.npz")
    assert_same_state(model, loaded, 0, 0)
