"""A small convolutional network reads handwritten digits of 8×8 pixels.

It trains on three fifths of the images. One fifth says when to stop, and one is for the test.
"""

from functools import partial
from typing import Any

import common
import numpy as np

from tinygrad_bp import datasets, fit, manual_seed, nn, no_grad, optim


def network() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),  # 16 filters of 3×3, each giving an image of 8×8
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),  # 32 images of 4×4
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 4 * 4, 10),
    ).astype(np.float32)


def draw_tiles(figure: Any, images: Any, titles: list[str], **style: Any) -> None:
    rows = max(-(-len(images) // 8), 1)
    figure.set_size_inches(8, 1.25 * rows + 0.4)
    for number, (image, title) in enumerate(zip(images, titles, strict=True), 1):
        axes = figure.add_subplot(rows, 8, number, xticks=[], yticks=[])
        axes.imshow(image[0], **style)
        axes.set_title(title, fontsize=9)


def main() -> None:
    args = common.options(__doc__, epochs=30).parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)

    x, y = datasets.digits()
    x = x.astype(np.float32)
    order = np.random.default_rng(args.seed).permutation(len(x))
    train, validation, test = np.split(order, [1088, 1440])

    model = network()
    print(model)
    history = fit(
        model,
        partial(nn.cross_entropy, label_smoothing=0.1),
        optim.Adam(model.parameters(), lr=0.01),
        x[train],
        y[train],
        args.epochs,
        batch_size=32,
        schedule=lambda epoch: 1 - (epoch - 1) / args.epochs,
        metric=nn.accuracy,
        compile=False if args.eager else None,
        validation=(x[validation], y[validation]),
        patience=10,
    )
    print(history)

    with no_grad():
        guesses = model.eval()(x[test]).argmax(axis=1)
    is_wrong = guesses != y[test]

    if plt := common.pyplot(args):
        history.plot().set_label("digits_curves")

        figure, filters = plt.figure("digits_filters"), model[0].weight.data
        figure.suptitle("The first layer's filters: red is positive, and blue negative")
        limit = abs(filters).max()
        draw_tiles(figure, filters, [""] * len(filters), cmap="RdBu_r", vmin=-limit, vmax=limit)

        figure, shown = plt.figure("digits_mistakes"), np.flatnonzero(is_wrong)[:24]
        figure.suptitle(f"Mistakes: {is_wrong.sum()} in {len(test)} test images")
        titles = [f"{y[test][i]} read as {guesses[i]}" for i in shown]
        draw_tiles(figure, x[test][shown], titles, cmap="gray_r")
        common.save_pictures(plt, args)

    print(f"test accuracy: {1 - is_wrong.mean():.1%}")


if __name__ == "__main__":
    main()
