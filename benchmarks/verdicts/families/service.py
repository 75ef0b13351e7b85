"""Cases for the service: something happens to a pull that already has its verdict."""

from benchmarks.verdicts.cases import FAILED, Case, Variant, defect, harmless
from benchmarks.verdicts.families.stacks import Settings


class Service(Settings):
    family = "service"
    served = True
    variants = (Variant("events", 8, 8),)

    def policy(self) -> str:
        lab = "[gates.hardware]\nkind = 'external'\npaths = ['src/device']\n"
        return f"paths = ['src/**', 'tests/**']\n{super().policy()}{lab}"

    def _raise(self, case: Case, *severities: str) -> str:
        severity, path = case.rng.choice(severities), f"docs/{self.fresh(case.rng)}.md"
        case.subject = case.forge.pull({path: "Run it as root.\n"})
        case.forge.posts.append(("findings", {"severity": severity, "title": "This is wrong"}))
        return f"It is outside the policy's paths, and a reviewer raises a {severity}."

    def _attest(self, case: Case, *outcomes: str) -> str:
        case.subject = case.forge.pull({"src/device": f"{case.rng.randint(1, 999)}\n"})
        for outcome in outcomes:
            run = {"host": self.fresh(case.rng), "device": "gfx1250", "image": "rocm:7"}
            result = {"gate": "hardware", "outcome": outcome, "baseline": "pass", "summary": "Ran"}
            case.forge.posts.append(("attestations", run | result))
        return f"A lab attests: {', then '.join(outcomes)}."

    @defect(FAILED)
    def is_broken_by_the_target(self, case: Case) -> str:
        ours, theirs = case.rng.sample(self._clash(case), 2)
        case.subject = case.forge.pull(ours)
        case.ask(case.subject)
        case.forge.advance("main", theirs)
        return "It was ready. Then the target gained a commit, in other files, that it fails with."

    @defect("finding_open")
    def has_a_grave_finding_out_of_scope(self, case: Case) -> str:
        return self._raise(case, "P0", "P1")

    @defect(FAILED, "flaky")
    def fails_in_the_lab(self, case: Case) -> str:
        return self._attest(case, *case.rng.choice([["fail"], ["fail", "pass"], ["pass", "fail"]]))

    @harmless()
    def outlasts_a_move_of_the_target(self, case: Case) -> str:
        case.subject = case.forge.pull(self._good(case))
        case.ask(case.subject)
        case.forge.advance("main", self._good(case))
        return "It was ready. Then the target gained an unrelated feature."

    @harmless()
    def has_a_minor_finding_out_of_scope(self, case: Case) -> str:
        return self._raise(case, "P2", "P3")

    @harmless()
    def passes_in_the_lab(self, case: Case) -> str:
        return self._attest(case, *case.rng.choice([["pass"], ["inconclusive", "pass"]]))
