"""The first lesson: XOR, from scalar Values and a plain training loop.

No single neuron can learn "one or the other, but not both", so this network has a hidden layer.
"""

import argparse
import random

from tinygrad_bp import Value

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="for the starting weights (default: 0)")
parser.add_argument("--epochs", type=int, default=500, help="passes over the data (default: 500)")
args = parser.parse_args()
random.seed(args.seed)

examples = [([0, 0], 0), ([0, 1], 1), ([1, 0], 1), ([1, 1], 0)]

# A neuron is a list of Values: its bias, and one weight for each input.
hidden = [[Value(random.uniform(-1, 1)) for _ in range(3)] for _ in range(6)]
output = [Value(random.uniform(-1, 1)) for _ in range(7)]
parameters = [p for neuron in [*hidden, output] for p in neuron]


def weighted_sum(neuron, inputs):
    bias, *weights = neuron
    return bias + sum(w * x for w, x in zip(weights, inputs, strict=True))


def predict(inputs):
    activations = [weighted_sum(neuron, inputs).tanh() for neuron in hidden]
    return weighted_sum(output, activations).sigmoid()


for epoch in range(1, args.epochs + 1):
    # Forward: ordinary arithmetic. Each result remembers what it was computed from.
    loss = sum((predict(inputs) - target) ** 2 for inputs, target in examples)

    # Backward: afterwards, p.grad says how fast the loss rises with p. Gradients add up, so the
    # old ones have to go first.
    for p in parameters:
        p.grad = 0
    loss.backward()

    # Update: a small step downhill.
    for p in parameters:
        p.data -= 0.5 * p.grad

    if epoch == 1 or epoch % 100 == 0:
        print(f"epoch {epoch:4}  loss {loss:.4f}")

for inputs, target in examples:
    print(f"{inputs[0]} xor {inputs[1]} = {target}, and the network says {predict(inputs):.3f}")
