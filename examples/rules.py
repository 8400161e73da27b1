"""The rules network, 3-10-1: class 1 if a2 >= 4 and a3 > 50, or if a2 <= 3 and a3 <= 30.

The published recipe feeds in a3, which is about 50, as it is. That saturates the hidden sigmoids
from the first step, and they hardly learn. The tuned recipe standardises the inputs.
"""

import common
import numpy as np

from tinygrad_bp import datasets, fit, manual_seed, nn, no_grad, optim

TUNED_EPOCHS, PUBLISHED_CAP = 100, 2000


def network(rng, low, high, inputs=3):
    model = nn.Sequential(nn.Linear(inputs, 10), nn.Sigmoid(), nn.Linear(10, 1), nn.Sigmoid())
    for p in model.parameters():
        p.data = rng.uniform(low, high, p.shape)
    return model


def tuned(x, y, rng, epochs, compile):
    """Returns a function from raw rows to probabilities, and the history."""
    mean, deviation = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    model = network(rng, -1, 1, x.shape[1])
    history = fit(
        model,
        nn.binary_cross_entropy,
        optim.SGD(model.parameters(), lr=0.1),
        (x - mean) / deviation,
        y[:, None],
        epochs=epochs or TUNED_EPOCHS,
        metric=nn.l1_loss,
        compile=compile,
    )
    return lambda rows: model((rows - mean) / deviation), history


def published_optimizer(model):
    """The tutorial moves a bias once for each weight of its unit: 3 and 10 times too far."""
    layers = model[0], model[2]
    biases = [{"params": [layer.bias], "lr": layer.weight.shape[1]} for layer in layers]
    return optim.SGD([{"params": [layer.weight for layer in layers]}, *biases], lr=1)


def published(x, y, rng, epochs, compile):
    model = network(rng, 0, 1, x.shape[1])
    history = fit(
        model,
        nn.half_squared_error,
        published_optimizer(model),
        x,
        y[:, None],
        epochs=epochs or PUBLISHED_CAP,
        shuffle=False,
        schedule=lambda epoch: 1 / epoch,
        metric=nn.l1_loss,
        until=lambda history: history.metric[-1] < 0.1,
        compile=compile,
    )
    if history.metric[-1] < 0.1:
        print(f"the error fell under 0.1 in epoch {len(history.metric)}")
    else:
        print(f"hit the cap of {len(history.metric)} epochs: the error never fell under 0.1")
    return model, history


def plot(plt, predict, errors, x, y, recipe):
    axes = plt.figure(f"rules_{recipe}_error").gca()
    axes.plot(range(1, len(errors) + 1), errors, label="training rows")
    axes.axhline(0.1, color="0.5", linestyle=":", label="the published stopping rule")
    axes.set(title=f"Error, {recipe} recipe", xlabel="epoch", ylabel="mean |y - output|", ylim=0)
    axes.legend()
    if x.shape[1] != 3:
        return

    a2, a3 = np.meshgrid(np.linspace(0.5, 10.5, 200), np.linspace(-50, 150, 200))
    grid = np.stack([np.full_like(a2, x[:, 0].mean()), a2, a3], axis=-1)
    with no_grad():
        output = predict(grid).data[..., 0]
    figure = plt.figure(f"rules_{recipe}_boundary")
    axes = figure.gca()
    shading = axes.contourf(a2, a3, output, np.linspace(0, 1, 11), cmap="coolwarm", alpha=0.5)
    figure.colorbar(shading, label="network's output (above 0.5: class 1)")
    if output.min() < 0.5 < output.max():
        axes.contour(a2, a3, output, [0.5], colors="darkgreen")
    axes.plot([], [], color="darkgreen", label="learned boundary")
    axes.plot([0.5, 3.5, 3.5], [30, 30, -50], "k--", label="true rule")
    axes.plot([3.5, 3.5, 10.5], [150, 50, 50], "k--")
    axes.scatter(x[:, 1], x[:, 2], c=y, cmap="coolwarm", s=6)
    axes.set(title=f"Test rows, {recipe} recipe", xlabel="a2", ylabel="a3", ylim=(-50, 150))
    axes.legend(loc="lower right")


def main():
    parser = common.options(__doc__, epochs=None)
    parser.add_argument(
        "--recipe",
        choices=["tuned", "published"],
        default="tuned",
        help=f"tuned (the default) runs {TUNED_EPOCHS} epochs, published at most {PUBLISHED_CAP}",
    )
    parser.add_argument("--data", metavar="FILE", help="a table, class last; half is for testing")
    args = parser.parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    if args.data:
        x, y, _, names = common.read_classes(parser, args.data)
        if len(names) != 2:
            parser.exit(
                1, f"{args.data} has {len(names)} classes, and this network tells two apart\n"
            )
    else:
        x, y = datasets.rules(2000)
    train, test = np.array_split(rng.permutation(len(x)), 2)

    recipe = tuned if args.recipe == "tuned" else published
    predict, history = recipe(x[train], y[train], rng, args.epochs, False if args.eager else None)

    last = len(history.metric)
    for epoch in sorted({1, *range(last, 0, -max(last // 10, 1))}):
        print(f"epoch {epoch:4}  mean |y - output| {history.metric[epoch - 1]:.4f}")
    if plt := common.pyplot(args):
        plot(plt, predict, history.metric, x[test], y[test], args.recipe)
        common.save_pictures(plt, args)
    with no_grad():
        print(f"test accuracy: {nn.accuracy(predict(x[test]), y[test]):.1%}")


if __name__ == "__main__":
    main()
