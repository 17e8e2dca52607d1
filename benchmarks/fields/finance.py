"""Finance, in float64."""

import math

import numpy as np

import topi
from benchmarks.races import Race, floats, numba_loops
from tedsl import te

f32 = np.float32


def _prices(*shape: int) -> np.ndarray:
    return 100 * np.exp(0.01 * floats(*shape, dtype="float64").cumsum(0))


def black_scholes() -> Race:
    def define(spot, strike, years):
        def call(i):
            spread = 0.3 * te.sqrt(years[i])
            d = (te.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
            first, second = ((1 + te.erf(x / 2**0.5)) / 2 for x in (d, d - spread))
            return spot[i] * first - strike[i] * te.exp(-0.02 * years[i]) * second

        return te.compute(spot.shape, call)

    def loops(spot, strike, years):
        out = np.empty_like(spot)
        for i in range(len(out)):
            spread = 0.3 * math.sqrt(years[i])
            d = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
            first, second = (
                (1 + math.erf(d / 2**0.5)) / 2,
                (1 + math.erf((d - spread) / 2**0.5)) / 2,
            )
            out[i] = spot[i] * first - strike[i] * math.exp(-0.02 * years[i]) * second
        return out

    return Race(
        define,
        list(1 + np.random.default_rng(0).random((3, 100_000))),
        {"Numba": numba_loops(loops)},
    )


def binomial_tree() -> Race:
    def define(payoffs):
        n = payoffs.shape[0]
        state = te.placeholder((n, n), "float64")

        def earlier(t, i):
            held = 0.499 * (state[t - 1, i] + state[t - 1, te.minimum(i + 1, n - 1)])
            return te.maximum(held, payoffs[i])

        tree = te.scan(
            te.compute((1, n), lambda _, i: payoffs[i]), te.compute((n, n), earlier), state
        )
        return te.compute((n,), lambda i: tree[n - 1, i])

    def loops(payoffs):
        values, n = payoffs.copy(), len(payoffs)
        for _ in range(1, n):
            for i in range(n - 1):
                values[i] = max(0.499 * (values[i] + values[i + 1]), payoffs[i])
            values[n - 1] = max(0.998 * values[n - 1], payoffs[n - 1])
        return values

    return Race(define, [np.maximum(np.linspace(-1, 1, 1500), 0)], {"Numba": numba_loops(loops)})


def asian_option() -> Race:
    def define(shocks):
        t = te.reduce_axis((0, shocks.shape[1]))

        def payoff(path):
            def step(state):
                price = state[0] * te.exp(0.01 * shocks[path, t])
                return price, state[1] + price

            start = te.const(100, "float64"), te.const(0, "float64")
            return te.maximum(te.fold(start, step, axis=t)[1] / shocks.shape[1] - 100, 0)

        return topi.mean(te.compute(shocks.shape[:1], payoff))

    def loops(shocks):
        mean = 0.0
        for path in range(len(shocks)):
            price, total = 100.0, 0.0
            for t in range(shocks.shape[1]):
                price *= math.exp(0.01 * shocks[path, t])
                total += price
            mean += max(total / shocks.shape[1] - 100, 0)
        return mean / len(shocks)

    return Race(define, [floats(4000, 250, dtype="float64")], {"Numba": numba_loops(loops)})


def rolling_volatility() -> Race:
    def define(prices):
        days, assets = prices.shape
        returns = te.compute((days - 1, assets), lambda t, a: prices[t + 1, a] / prices[t, a] - 1)
        k, shape = te.reduce_axis((0, 20)), (days - 20, assets)
        mean = te.compute(shape, lambda t, a: te.sum(returns[t + k, a], axis=k) / 20)
        return te.compute(
            shape, lambda t, a: te.sqrt(te.sum((returns[t + k, a] - mean[t, a]) ** 2, axis=k) / 19)
        )

    def loops(prices):
        returns = prices[1:] / prices[:-1] - 1
        out = np.empty((len(prices) - 20, prices.shape[1]))
        for t in range(out.shape[0]):
            for a in range(out.shape[1]):
                mean = squares = 0.0
                for k in range(20):
                    mean += returns[t + k, a] / 20
                for k in range(20):
                    squares += (returns[t + k, a] - mean) ** 2
                out[t, a] = math.sqrt(squares / 19)
        return out

    return Race(define, [_prices(2500, 100)], {"Numba": numba_loops(loops)})


def drawdown() -> Race:
    def define(prices):
        def highest(peak, t, a):
            return te.if_then_else(t > 0, te.maximum(peak[t - 1, a], prices[t, a]), prices[t, a])

        return topi.max(1 - prices / te.recurrence(prices.shape, prices.dtype, highest), 0)

    def loops(prices):
        peak, worst = prices[0].copy(), np.zeros(prices.shape[1])
        for t in range(prices.shape[0]):
            for a in range(prices.shape[1]):
                peak[a] = max(peak[a], prices[t, a])
                worst[a] = max(worst[a], 1 - prices[t, a] / peak[a])
        return worst

    return Race(define, [_prices(2500, 500)], {"Numba": numba_loops(loops)})


KERNELS = black_scholes, binomial_tree, asian_option, rolling_volatility, drawdown
