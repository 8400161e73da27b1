"""A layer and an operation of your own: checked, then trained as machine code on two spirals."""

import common
import numpy as np

from tinygrad_bp import Op, Value, fit, gradcheck, manual_seed, nn, no_grad, optim

# An operation is a NumPy forward and its derivative, times the upstream gradient g.
softsign = Op("softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)


class RadialBasis(nn.Module):
    """Bumps with learned centres and widths. A layer needs no derivative: NumPy code has one."""

    def __init__(self, centres, width):
        self.centres = Value(centres)
        self.log_width = Value(np.full(len(centres), np.log(width)))

    def forward(self, x):
        squared_distance = np.sum((x[..., None, :] - self.centres) ** 2, axis=-1)
        return np.exp(-squared_distance / np.exp(2 * self.log_width))


def spirals(n, rng):
    label, along = rng.integers(0, 2, n), np.sqrt(rng.uniform(0.02, 1, n))
    angle = 3.5 * np.pi * along + np.pi * label
    points = along[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return points + rng.normal(0, 0.03, (n, 2)), label


def plot(plt, model, x, y):
    axes = plt.figure("custom_layer").gca()
    grid = np.meshgrid(*[np.linspace(-1.2, 1.2, 150)] * 2)
    with no_grad():
        probability = model(np.stack(grid, axis=-1)).softmax().data[..., 1]
    axes.contourf(*grid, probability, np.linspace(0, 1, 11), cmap="coolwarm", alpha=0.5)
    axes.scatter(*x.T, c=y, cmap="coolwarm", s=8)
    axes.scatter(*model[0].centres.data.T, c="black", marker="+", label="learned centres")
    axes.set(title="Two spirals: test points", aspect="equal", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    axes.legend(loc="lower right")


def main():
    args = common.options(__doc__, epochs=200).parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    (x, y), (x_test, y_test) = spirals(400, rng), spirals(400, rng)

    model = nn.Sequential(RadialBasis(x[:32], 0.2), nn.Linear(32, 8), softsign, nn.Linear(8, 2))
    print(model)

    gradcheck(softsign, [-2.0, 0.0, 0.5])
    gradcheck(model, x[:3])
    print("the gradients agree with finite differences")

    # Your own code compiles on request only: see docs/training.md for why.
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    history = fit(model, nn.cross_entropy, optimizer, x, y, args.epochs, 16, compile=not args.eager)
    print(f"loss {history.loss[0]:.4f} -> {history.loss[-1]:.4f}, on the {history.backend} backend")

    if plt := common.pyplot(args):
        plot(plt, model, x_test, y_test)
        common.save_pictures(plt, args)
    with no_grad():
        print(f"test accuracy: {nn.accuracy(model(x_test), y_test):.1%}")


if __name__ == "__main__":
    main()
