"""The price of a call option as a mean over random outcomes, beside Black and Scholes's formula."""

import math

import numpy as np
import scipy.stats

import crossqueue as xq

PATHS = 20_000
SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 105.0, 0.03, 0.25, 2.0


@xq.kernel
def simulate(path, seed, total, total_of_squares):
    # A number depends on the seed and the counter alone, so paths need no state and no order.
    shock = xq.random.normal(seed, path)
    growth = (RATE - VOLATILITY**2 / 2) * YEARS + VOLATILITY * math.sqrt(YEARS) * shock
    payoff = math.exp(-RATE * YEARS) * max(SPOT * math.exp(growth) - STRIKE, 0.0)
    total.combine(payoff)
    total_of_squares.combine(payoff * payoff)


def black_scholes():
    spread = VOLATILITY * math.sqrt(YEARS)
    d = (math.log(SPOT / STRIKE) + RATE * YEARS) / spread + spread / 2
    cdf = scipy.stats.norm.cdf
    return SPOT * cdf(d) - STRIKE * math.exp(-RATE * YEARS) * cdf(d - spread)


q = xq.Queue()
total, total_of_squares = q.empty(1, np.float32), q.empty(1, np.float32)
sums = xq.Reduction(total, "sum"), xq.Reduction(total_of_squares, "sum")
q.parallel_for(PATHS, simulate, 2024, *sums)

price = total.item() / PATHS
error = math.sqrt((total_of_squares.item() / PATHS - price**2) / PATHS)
assert error < 0.02 * price
np.testing.assert_allclose(price, black_scholes(), rtol=0, atol=4 * error)
print(f"{price:.2f} +- {error:.2f} on {q.device.name}; the formula gives {black_scholes():.2f}.")
