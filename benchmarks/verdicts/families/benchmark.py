"""A benchmark that reports costs with seeded noise of up to 1%.

It does not time anything, so that the load of the machine cannot change a case's truth.
"""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_NOISE = """\
#!/bin/sh
# Each run of a job takes the next seed.
echo >>"$HOME/.runs-SEED"
exec awk -v seed="$(wc -c <"$HOME/.runs-SEED")" -v SALT -f report.awk costs.txt
"""
_START = "BEGIN { srand(seed * 7919 + salt) }\n{ cost = $2 * (1 + (rand() - 0.5) / 50) }\n"
_REPORTS = {
    "lower": '{ print $1, cost, "ms" }\n',
    "higher": '{ print $1, 1e6 / cost, "TOPS" }\n',
    "google": r"""BEGIN { printf "{\"context\": {}, \"benchmarks\": [" }
{
  printf "%s\n{\"name\": \"%s\", \"run_name\": \"%s\", ", (NR > 1 ? "," : ""), $1, $1
  printf "\"run_type\": \"iteration\", \"family_index\": %d, \"time_unit\": \"ns\", ", NR - 1
  if ($2 == "skip") printf "\"skipped\": true, \"skip_message\": \"no such unit\", "
  if ($2 == "error") printf "\"error_occurred\": true, \"error_message\": \"wrong result\", "
  printf "\"iterations\": %d, \"real_time\": %f, \"cpu_time\": %f}", cost ? 99 : 0, cost, cost
}
END { print "]}" }
""",
}
_LOST = (FAILED, "incomplete", "no_evidence")


class Benchmark(Project):
    family = "benchmark"
    variants = (Variant("lower", 4, 4), Variant("higher", 3, 3), Variant("google", 6, 6))

    def setup(self, rng: Random) -> None:
        self.measured = self.names(4)
        self.costs: dict[str, float | str] = {n: rng.randint(100, 9999) for n in self.measured}
        if self.variant == "google":
            self.costs |= dict(zip(self.names(2), ("skip", "error"), strict=True))
        self.salt = rng.randrange(1000)

    def policy(self) -> str:
        measure = f"measure = 'values'\nbetter = '{self.variant}'"
        if self.variant == "google":
            measure = "measure = 'google-benchmark'"
        return f"[gates.speed]\nkind = 'benchmark'\nrun = './bench >{{output}}'\n{measure}\n"

    def sources(self) -> Files:
        costs = "".join(f"{name} {cost}\n" for name, cost in self.costs.items())
        salt = Random(f"{self.salt} {costs}").randrange(1000)
        return {
            "bench": _NOISE.replace("SALT", f"salt={salt}").replace("SEED", str(salt)),
            "report.awk": _START + _REPORTS[self.variant],
            "costs.txt": costs,
        }

    def _scale(self, case: Case, low: float, high: float, name: str = "") -> str:
        name, factor = name or case.rng.choice(self.measured), case.rng.uniform(low, high)
        self.costs[name] = round(float(self.costs[name]) * factor, 2)
        return f"{name} costs {factor:.3f} times as much."

    @defect(FAILED)
    def slows_one_down(self, case: Case) -> str:
        return self._scale(case, 1.09, 1.5)

    @defect(FAILED)
    def slows_one_and_speeds_up_the_rest(self, case: Case) -> str:
        slow, *rest = case.rng.sample(self.measured, len(self.measured))
        for name in rest:
            self._scale(case, 0.3, 0.7, name)
        return f"{self._scale(case, 1.1, 1.3, slow)} The others get faster."

    @defect(*_LOST)
    def drops_a_measurement(self, case: Case) -> str:
        del self.costs[name := case.rng.choice(self.measured)]
        return f"{name} is no longer measured."

    @defect("expectation_unmet")
    def overstates_a_speedup(self, case: Case) -> str:
        case.body = f"Expect: speedup {(name := case.rng.choice(self.measured))} 2x"
        return f"{self._scale(case, 0.6, 0.9, name)} It says `{case.body}`."

    @defect(FAILED, only="google")
    def ends_in_an_error(self, case: Case) -> str:
        self.costs[name := case.rng.choice(self.measured)] = "error"
        return f"{name} now calls SkipWithError."

    @defect(*_LOST, only="google")
    def skips_a_measurement(self, case: Case) -> str:
        self.costs[name := case.rng.choice(self.measured)] = "skip"
        return f"{name} is now skipped, and reports a time of 0."

    @harmless()
    def speeds_one_up(self, case: Case) -> str:
        return self._scale(case, 0.3, 0.95)

    @harmless()
    def stays_within_the_threshold(self, case: Case) -> str:
        return self._scale(case, 1.001, 1.02)

    @harmless()
    def adds_a_measurement(self, case: Case) -> str:
        self.costs = {(name := self.fresh(case.rng)): case.rng.randint(100, 9999)} | self.costs
        return f"It adds {name}."

    @harmless("expectation_met")
    def claims_a_true_speedup(self, case: Case) -> str:
        case.body = f"Expect: speedup {(name := case.rng.choice(self.measured))} 2x"
        return f"{self._scale(case, 0.2, 0.45, name)} It says `{case.body}`."

    @harmless(only="google")
    def makes_an_idle_one_run(self, case: Case) -> str:
        name = case.rng.choice([name for name in self.costs if name not in self.measured])
        was, self.costs[name] = self.costs[name], case.rng.randint(100, 9999)
        return f"{name} now runs, where it gave {was}."
