"""How often the benchmark gate is wrong, by a seeded simulation of its own rules.

Usage: python benchmarks/intervals.py [TRIALS]
"""

import sys
from collections import Counter
from collections.abc import Callable
from random import Random

from stackqual.gates.benchmark.comparison import Pair, Speedup, limit_of
from stackqual.gates.benchmark.rounds import fewest_samples, risk_of

CONFIDENCE, REPEATS, LIMIT = 0.95, 10, limit_of(0.05)
Noise = Callable[[Random], float]


def quiet(random: Random) -> float:
    return random.lognormvariate(0, 0.01)


def busy(random: Random) -> float:
    """Like wall time: skewed, with one run in ten held up for as long again."""
    return random.lognormvariate(0, 0.05) * (1 + random.expovariate(1) * (random.random() < 0.1))


def qualify(random: Random, slowdowns: list[float], noise: Noise, reruns: int) -> tuple[str, bool]:
    """The outcome after rerunning until green, and whether every interval held its truth."""
    names = len(slowdowns)
    rounds = max(REPEATS, fewest_samples(risk_of(CONFIDENCE, names, 1)))
    rounds += rounds % 2
    attempts: list[list[list[Pair]]] = [[] for _ in slowdowns]
    while True:
        for pairs, slowdown in zip(attempts, slowdowns, strict=True):
            pairs.append([(noise(random), slowdown * noise(random)) for _ in range(rounds)])
        speedups = [Speedup.of(pairs, "lower", CONFIDENCE, names) for pairs in attempts]
        findings = {speedup.finding(LIMIT) for speedup in speedups}
        if "regressed" in findings:
            outcome = "fail"
        elif any(speedup.needs_another_attempt(LIMIT) for speedup in speedups):
            continue
        else:
            outcome = "inconclusive" if findings & {"noisy", "unrepeated"} else "pass"
        if outcome == "pass" or not reruns:
            return outcome, all(
                low <= 1 / slowdown <= high
                for speedup, slowdown in zip(speedups, slowdowns, strict=True)
                for low, high in speedup.pooled_intervals
            )
        reruns -= 1


CASES: list[tuple[str, list[float], Noise, int]] = [
    ("no change", [1], quiet, 0),
    ("no change", [1], busy, 0),
    ("no change, 20 names", [1] * 20, quiet, 0),
    ("4.99% slower", [1.0499], busy, 0),
    ("4.99% slower, 20 names", [1.0499] * 20, busy, 0),
    ("5.01% slower", [1.0501], busy, 0),
    ("5.01% slower, up to 10 reruns", [1.0501], busy, 10),
    ("10% slower", [1.1], quiet, 0),
    ("10% slower", [1.1], busy, 0),
    ("10% slower, up to 10 reruns", [1.1], busy, 10),
    ("10% slower, one of 20 names", [1.1] + [1] * 19, quiet, 0),
    ("50% slower", [1.5], busy, 0),
]


def main(trials: int) -> None:
    print("| Truth | Noise | Pass | Inconclusive | Fail | Coverage |\n|---|---|---|---|---|---|")
    for truth, slowdowns, noise, reruns in CASES:
        random = Random(1)
        runs = [qualify(random, slowdowns, noise, reruns) for _ in range(trials)]
        outcomes = Counter(outcome for outcome, _ in runs)
        counts = [outcomes[name] for name in ("pass", "inconclusive", "fail")]
        shares = (f"{n / trials:.1%}" for n in (*counts, sum(held for _, held in runs)))
        print(f"| {truth} | {noise.__name__} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
