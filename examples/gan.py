"""A generative adversarial network that learns to draw points on a ring.

A maker turns noise into points, and a judge learns to tell them from real ones. Each has its own
optimizer and its own loss, so fit cannot run this loop. jit compiles it as it is written.
"""

from collections.abc import Callable
from typing import Any

import common
import numpy as np

from tinygrad_bp import Value, jit, manual_seed, nn, no_grad, ops, optim

POINTS, BATCH_SIZE, RATE = 6400, 64, 0.002


def ring(rng: np.random.Generator, count: int) -> np.ndarray:
    angle, radius = rng.uniform(0, 2 * np.pi, count), rng.normal(1, 0.05, count)
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def network(outputs: int, activation: Callable[[], nn.Module]) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(2, 32), activation(), nn.Linear(32, 32), activation(), nn.Linear(32, outputs)
    )


def main() -> None:
    args = common.options(__doc__, epochs=100).parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)
    real = ring(np.random.default_rng(args.seed), POINTS)

    maker, judge = network(2, nn.Tanh), network(1, nn.ReLU)
    of_maker = optim.Adam(maker.parameters(), RATE, betas=(0.5, 0.99))
    of_judge = optim.Adam(judge.parameters(), RATE, betas=(0.5, 0.99))

    def step(points: np.ndarray) -> Value:
        fakes = maker(ops.normal_like(points))

        # The judge's output is the logit of "real", and softplus(-logit) is -log of its chance.
        of_judge.zero_grad()
        mistakes = (ops.softplus(-judge(points)) + ops.softplus(judge(fakes.detach()))).mean()
        mistakes.backward()
        of_judge.step()

        # The maker wants its points to be taken for real.
        of_maker.zero_grad()
        ops.softplus(-judge(fakes)).mean().backward()
        of_maker.step()
        return mistakes

    train: Any = step if args.eager else jit(step)
    noise, samples = ops.normal_like(real[:2000]), {}
    for epoch in range(1, args.epochs + 1):
        for optimizer in (of_maker, of_judge):
            optimizer.param_groups[0]["lr"] = RATE * (1 - (epoch - 1) / args.epochs)
        for points in real.reshape(-1, BATCH_SIZE, 2):
            mistakes = train(points)
        if epoch in (1, args.epochs // 10, args.epochs):
            with no_grad():
                samples[epoch] = maker(noise).data
            print(f"epoch {epoch}: the judge's loss is {mistakes:.2f}, and guessing gives 1.39")

    if plt := common.pyplot(args):
        panels = plt.figure("gan", figsize=(10, 3.6)).subplots(1, len(samples), squeeze=False)[0]
        for axes, (epoch, made) in zip(panels, samples.items(), strict=True):
            axes.scatter(*real[:2000].T, s=3, color="0.75", label="real")
            axes.scatter(*made.T, s=3, label="made")
            axes.set(title=f"after epoch {epoch}", xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect=1)
        panels[0].legend(markerscale=3, loc="upper left")
        common.save_pictures(plt, args)

    made = samples[args.epochs]
    sectors = np.histogram(np.arctan2(made[:, 1], made[:, 0]), 8, (-np.pi, np.pi))[0]
    print(f"the emptiest eighth of the circle has {sectors.min() / len(made):.1%} of the points")
    print(f"points within 0.15 of the ring: {np.mean(abs(np.hypot(*made.T) - 1) < 0.15):.1%}")


if __name__ == "__main__":
    main()
