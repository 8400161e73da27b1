"""The Iris network, 4-16-3: ten rounds, each with a new split of the flowers and a new network."""

import common
import numpy as np

from tinygrad_bp import datasets, fit, manual_seed, nn, no_grad, optim
from tinygrad_bp.tabular import draw_confusion

ROUNDS = 10


def network(rng, inputs=4, classes=3):
    model = nn.Sequential(nn.Linear(inputs, 16), nn.Sigmoid(), nn.Linear(16, classes), nn.Sigmoid())
    for layer, bound in ((model[0], 0.2), (model[2], 2.0)):
        for p in layer.parameters():
            p.data = rng.uniform(-bound, bound, p.shape)
    return model


def one_round(x, y, classes, rng, args):
    """Train on 70% of the rows. Returns those rows, the losses, and the rest's confusion matrix."""
    train, test = np.split(rng.permutation(len(x)), [len(x) * 7 // 10])
    model = network(rng, x.shape[1], classes)
    history = fit(
        model,
        nn.half_squared_error,
        optim.SGD(model.parameters(), lr=0.2),
        x[train],
        np.eye(classes)[y[train]],  # one-hot: class 1 becomes [0, 1, 0]
        epochs=args.epochs,
        shuffle=False,
        compile=False if args.eager else None,
    )
    with no_grad():
        predicted = model(x[test]).argmax(axis=1)
    confusion = np.zeros((classes, classes), int)
    np.add.at(confusion, (y[test], predicted), 1)
    return train, history.loss, confusion


def plot(plt, x, y, columns, names, losses, confusion):
    axes = plt.figure("iris_training_set").gca()
    for label, name in enumerate(names):
        axes.scatter(x[y == label, 0], x[y == label, 1 % len(columns)], label=name)
    axes.set(title="Training set of round 1", xlabel=columns[0], ylabel=columns[1 % len(columns)])
    axes.legend()

    axes = plt.figure("iris_loss").gca()
    epochs = np.arange(1, losses.shape[1] + 1)
    rounds = axes.plot(epochs, losses.T, color="0.75", linewidth=0.8)
    mean = axes.plot(epochs, losses.mean(axis=0))
    axes.set(title="Training loss", xlabel="epoch", ylabel="mean loss", ylim=0)
    axes.legend([rounds[0], *mean], ["each round", "mean"])

    axes = plt.figure("iris_confusion").gca()
    draw_confusion(axes, confusion, names)
    axes.set(title="Test rows of all rounds")


def main():
    parser = common.options(__doc__, epochs=1000)
    parser.add_argument("--data", metavar="FILE", help="a table of numbers, with the class last")
    args = parser.parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    if args.data:
        x, y, columns, names = common.read_classes(parser, args.data)
    else:
        (x, y), columns, names = datasets.iris(), datasets.IRIS_COLUMNS, datasets.IRIS_CLASSES

    rounds = [one_round(x, y, len(names), rng, args) for _ in range(ROUNDS)]
    trains, losses, confusions = map(np.array, zip(*rounds, strict=True))
    accuracies = [confusion.trace() / confusion.sum() for confusion in confusions]

    print(f"mean loss over {ROUNDS} rounds")
    for epoch in sorted({1, *range(100, args.epochs, 100), args.epochs}):
        print(f"  epoch {epoch:4}  {losses[:, epoch - 1].mean():.4f}")
    for number, accuracy in enumerate(accuracies, 1):
        print(f"round {number:2}: {accuracy:.1%}")
    if plt := common.pyplot(args):
        plot(plt, x[trains[0]], y[trains[0]], columns, names, losses, confusions.sum(axis=0))
        common.save_pictures(plt, args)
    print(f"test accuracy: {np.mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
