"""A small causal self-attention block learns to mirror a sequence: 3 1 4 1 is followed by 1 4 1 3.

At each place it predicts the next token, and may look only at the tokens so far.
"""

import common
import numpy as np

from tinygrad_bp import fit, manual_seed, nn, no_grad, optim

TOKENS, HALF, WIDTH = 8, 4, 16


class SelfAttention(nn.Module):
    def __init__(self, width, heads):
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def attend(self, x):
        """For each head, how much each place looks at each other, and what it finds there."""
        batch, length, _ = x.shape
        query, key, value = (
            part.reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for part in np.split(self.project(x), 3, axis=-1)
        )
        scores = query @ key.swapaxes(-1, -2) / key.shape[-1] ** 0.5
        is_past = np.tri(length, dtype=bool)
        return np.where(is_past, scores, -np.inf).softmax(), value

    def forward(self, x):
        weights, value = self.attend(x)
        return self.merge((weights @ value).swapaxes(1, 2).reshape(x.shape))


class Mirror(nn.Module):
    def __init__(self):
        self.token = nn.Embedding(TOKENS, WIDTH)
        self.place = nn.Embedding(2 * HALF - 1, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = SelfAttention(WIDTH, heads=2)
        self.read_out = nn.Linear(WIDTH, TOKENS)

    def embed(self, tokens):
        return self.token(tokens) + self.place(np.arange(tokens.shape[1]))

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.attention(self.norm(x))
        return self.read_out(x[:, HALF - 1 :])  # the first half is random: nothing to predict


def main():
    args = common.options(__doc__, epochs=30).parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)

    every_half = np.indices([TOKENS] * HALF).reshape(HALF, -1).T
    halves = np.random.default_rng(args.seed).permutation(every_half)
    sequences = np.concatenate([halves, halves[:, ::-1]], axis=1)
    x, y = sequences[:, :-1], sequences[:, HALF:]
    train, test = slice(1024), slice(1024, None)

    model = Mirror()
    print(model)
    optimizer = optim.AdamW(model.parameters(), lr=0.005)
    history = fit(
        model,
        nn.cross_entropy,
        optimizer,
        x[train],
        y[train],
        args.epochs,
        16,
        compile=not args.eager,
    )
    print(f"loss {history.loss[0]:.4f} -> {history.loss[-1]:.4f}, on the {history.backend} backend")

    with no_grad():
        logits = model(x[test])
        weights, _ = model.attention.attend(model.norm(model.embed(x[test])))
    for half, mirrored in zip(halves[test][:3], logits.argmax(axis=-1), strict=False):
        print(*half, "->", *mirrored)
    if plt := common.pyplot(args):
        figure = plt.figure("attention")
        axes = figure.gca()
        figure.colorbar(
            axes.imshow(weights.data.mean(axis=(0, 1)), cmap="Blues"), label="mean weight"
        )
        axes.set(title="Where the block looks", xlabel="place looked at", ylabel="place predicting")
        common.save_pictures(plt, args)
    print(f"test accuracy: {nn.accuracy(logits, y[test]):.1%}")


if __name__ == "__main__":
    main()
