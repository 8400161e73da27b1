"""A damped oscillator, learned from its differential equation alone:

    u'' + 2 DAMPING u' + FREQUENCY^2 u = 0,    u(0) = 1,    u'(0) = 0

The loss contains the network's second derivative, so training takes a third.
"""

import common
import numpy as np

from tinygrad_bp import fit, grad, manual_seed, nn, no_grad, optim

DAMPING, FREQUENCY, END = 0.3, 2.0, 6.0


class Oscillator(nn.Module):
    def __init__(self):
        self.net = nn.Sequential(
            nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
        )

    def position(self, t):
        """This form meets both starting conditions, whatever the network does."""
        return 1 + np.tanh(t) ** 2 * self.net(t - END / 2)

    def forward(self, t):
        """The left side of the equation, which training drives to zero."""
        # Each row depends on its own t only, so the gradient of the sum holds every row's slope.
        velocity = grad(lambda t: self.position(t).sum())
        acceleration = grad(lambda t: velocity(t).sum())
        return acceleration(t) + 2 * DAMPING * velocity(t) + FREQUENCY**2 * self.position(t)


def exact(t):
    omega = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(omega * t) + DAMPING / omega * np.sin(omega * t))


def main():
    args = common.options(__doc__, epochs=3000).parse_args()
    common.mention_speed(args)
    manual_seed(args.seed)

    model, times = Oscillator(), np.linspace(0, END, 64)[:, None]
    history = fit(
        model,
        nn.mse_loss,
        optim.Adam(model.parameters(), lr=0.01),
        times,
        np.zeros_like(times),
        epochs=args.epochs,
        batch_size=32,
        schedule=lambda epoch: 0.02 ** (epoch / args.epochs),
        compile=not args.eager,
    )
    print(f"loss {history.loss[0]:.3g} -> {history.loss[-1]:.3g}, on the {history.backend} backend")

    t = np.linspace(0, END, 300)[:, None]
    with no_grad():
        learned = model.position(t).data
    if plt := common.pyplot(args):
        axes = plt.figure("pinn").gca()
        axes.plot(t, exact(t), color="0.75", linewidth=5, label="exact solution")
        axes.plot(t, learned, label="network")
        axes.set(title="A damped oscillator, from its equation alone", xlabel="t", ylabel="u(t)")
        axes.legend()
        common.save_pictures(plt, args)
    print(f"largest error: {abs(learned - exact(t)).max():.4f}")


if __name__ == "__main__":
    main()
