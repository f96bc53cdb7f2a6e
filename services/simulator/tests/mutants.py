"""Shows that each invariant can fail: breaks one rule at a time in a copy of the code, and looks for a seed that tells.

Run it from the repository's root. All mutants are in one build, and the variable MUTANT picks one.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CORE = "services/cluster-state/core/src/"
MODEL = "services/common/model/src/"
MOST_SEEDS = 3000
SWITCH = """
#[doc(hidden)]
pub fn mutant(number: usize) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    *CHOSEN.get_or_init(|| std::env::var("MUTANT").ok()?.parse().ok()) == Some(number)
}
"""


class Mutant(NamedTuple):
    what: str
    invariant: str
    # Each is a file, a function's name, and what that returns in place of doing its work.
    edits: list[tuple[str, str, str]]


MUTANTS = [
    Mutant(
        "A batch is sent under a new ID each time",
        "OneMachinePerClaim",
        [
            (
                CORE + "nodeclaim/batch_record.rs",
                "batch",
                (
                    "{ static SENT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0); "
                    "let id = SENT.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string(); "
                    "Batch { id, claim_uids: self.claims.iter().map(|it| it.1.clone()).collect(), recipe: vec![] } }"
                ),
            )
        ],
    ),
    Mutant("Orphans are not collected", "NoLeak", [(CORE + "nodeclaim/orphans.rs", "compare", "Ok(())")]),
    Mutant("No claim counts against limits", "Limits", [(MODEL + "claim.rs", "charge", "Resources::default()")]),
    Mutant("Budgets allow every node", "NodeBudgets", [(MODEL + "budget.rs", "budget", "nodes")]),
    Mutant(
        "A machine is stopped without a drain",
        "DisruptionBudgets",
        [(CORE + "nodeclaim/drain.rs", "step", "Ok(Progress::Done)")],
    ),
    Mutant("A set may lose all its pods at once", "KeepsServing", [(MODEL + "rules/workload.rs", "objection", "None")]),
    Mutant("No successor starts first", "KeepsServing", [(MODEL + "rules/workload.rs", "surge", "Surge::Unwanted")]),
    Mutant(
        "A successor counts before it is Ready",
        "KeepsServing",
        [(MODEL + "rules/workload.rs", "has_successor", "true")],
    ),
    Mutant("A pod with no owner holds nothing", "KeepsWork", [(MODEL + "rules/protection.rs", "is_unique", "false")]),
    Mutant("A Job's pod holds nothing", "KeepsWork", [(MODEL + "rules/protection.rs", "is_task", "false")]),
    Mutant(
        "A destination is not checked before an eviction",
        "HasSomewhereToGo",
        [(CORE + "evacuation/landing.rs", "objection", "None")],
    ),
    Mutant("What nodes really offer is not learnt", "EveryPodRuns", [(MODEL + "observed.rs", "observe_room", "None")]),
    Mutant("A steering hold is never lifted", "EveryPodRuns", [(CORE + "steering/waves.rs", "lift", "()")]),
    Mutant(
        "Room that was saved for a move stays tainted",
        "NoMarksLeft",
        [
            (
                CORE + "evacuation/pacing.rs",
                "step_saved_room",
                (
                    "{ if let Some(it) = cx.state.node(name) { "
                    "NodeEdit::new(&it).taint(&Taint::saved_for_move()).write(cx)?; } "
                    "Ok(Next::WhenWoken) }"
                ),
            )
        ],
    ),
    Mutant(
        "A drifted node is never replaced",
        "Settles",
        [
            (
                CORE + "moves/progress.rs",
                "lapse",
                "state.pool_of(claim).filter(|_| reason != Reason::Drifted).ok_or_else(Cause::default)",
            )
        ],
    ),
    Mutant("A step panics", "NoPanic", [(CORE + "moves/run.rs", "roll_back", "panic!()")]),
]


def mutate(root: Path) -> None:
    with (root / MODEL / "lib.rs").open("a") as lib:
        lib.write(SWITCH)
    for number, mutant in enumerate(MUTANTS):
        for file, function, result in mutant.edits:
            switch = f"{'crate' if file.startswith(MODEL) else 'tenon_model'}::mutant({number})"
            text = (root / file).read_text()
            head = re.search(rf"\bfn {function}\b[^{{;]*\{{", text)
            if not head:
                sys.exit(f"{file} has no function {function}")
            (root / file).write_text(f"{text[: head.end()]} if {switch} {{ return {result}; }}{text[head.end() :]}")


def first_seed(program: Path, number: int, invariant: str) -> str | None:
    environment = os.environ | {"MUTANT": str(number)}
    with subprocess.Popen(
        [program, f"0..{MOST_SEEDS}"], env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as search:
        found = next((line.split()[1] for line in search.stdout or [] if f" breaks {invariant}:" in line), None)
        search.kill()
    return found


def main() -> int:
    target = Path(os.environ.get("CARGO_TARGET_DIR", "target/mutants")).resolve()
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(".", copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("target", ".git"))
        mutate(Path(copy))
        subprocess.run(
            ["cargo", "build", "--quiet", "-p", "tenon-simulator", "--target-dir", target], cwd=copy, check=True
        )
    missed = 0
    for number, mutant in enumerate(MUTANTS):
        seed = first_seed(target / "debug/tenon-simulator", number, mutant.invariant)
        print(f"{mutant.what}: {mutant.invariant} {f'fails at seed {seed}' if seed else 'NEVER FAILS'}", flush=True)
        missed += seed is None
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
