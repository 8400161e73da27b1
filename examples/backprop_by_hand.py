"""One step of the Iris network, both ways: by the tutorial's formulas, and by backward().

A delta is minus the gradient of the loss at a unit's weighted sum.
"""

import argparse
from pathlib import Path

import numpy as np
from iris import network

from tinygrad_bp import Value, datasets, draw, draw_neurons, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("out"), metavar="DIR", help="(default: out)")
args = parser.parse_args()

LR = 0.2
model = network(np.random.default_rng(0))
flowers, species = datasets.iris()
x, y = flowers[0], np.eye(3)[species[0]]

# By hand.
W, b, V, c = (p.numpy() for p in model.parameters())
h = 1 / (1 + np.exp(-(W @ x + b)))
o = 1 / (1 + np.exp(-(V @ h + c)))
delta_o = (y - o) * o * (1 - o)
delta_h = h * (1 - h) * (delta_o @ V)
by_hand = {
    "delta_o": delta_o,
    "delta_h": delta_h,
    "new V": V + LR * np.outer(delta_o, h),
    "new output bias": c + LR * delta_o,
    "new W": W + LR * np.outer(delta_h, x),
    "new hidden bias": b + LR * delta_h,
}

# By the engine, layer by layer, so that the weighted sums are at hand.
hidden_sum = model[0](Value(x, "x", requires_grad=False))
output_sum = model[2](model[1](hidden_sum))
loss = nn.half_squared_error(model[3](output_sum), Value(y, "y", requires_grad=False))
loss.label = "loss"
drawing, neurons = draw(loss, model), draw_neurons(model, nn.half_squared_error, x, y)
loss.backward()
optim.SGD(model.parameters(), LR).step()
W, b, V, c = (p.data for p in model.parameters())
by_engine = [-output_sum.grad, -hidden_sum.grad, V, c, W, b]

print(f"{'':24}{'by hand':>16}{'by backward()':>16}")
largest = 0.0
for (name, ours), theirs in zip(by_hand.items(), by_engine, strict=True):
    largest = max(largest, abs(ours - theirs).max())
    for at in list(np.ndindex(ours.shape))[:3]:
        print(f"{name + str(list(at)):24}{ours[at]:16.10f}{theirs[at]:16.10f}")
print(f"largest difference over all elements: {largest:.1e}")

args.out.mkdir(parents=True, exist_ok=True)
try:
    drawing.save(args.out / "backprop.html")
    neurons.save(args.out / "neurons.png")
    print(f"{args.out / 'neurons.png'} shows each activation and delta")
    print(f"open {args.out / 'backprop.html'} to step through both passes")
except ImportError as error:
    print(f"no pictures: {error}")
