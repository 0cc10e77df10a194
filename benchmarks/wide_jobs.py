"""What the wide pass asks of a runtime: each objective and verb, as a call and as a command."""

from dataclasses import dataclass, field

EXECUTIONS = 8_000
PROMPTS, LETTERS_EACH = 1_000, 16
OBJECTIVES = (
    *("nan", "quantization", "differential", "misclassification", "metamorphic", "property"),
    *("text", "generate", "own"),
)
ON_CAMPAIGNS = ("resume", "status", "reproduce", "minimize", "export", "merge", "report")
ON_MODELS = ("inspect", "coverage", "certify", "verify", "check")
JOBS = (*OBJECTIVES, *ON_CAMPAIGNS, *ON_MODELS)
TITLES = {name: f"run {name}" for name in OBJECTIVES}
TITLES |= {"generate": "run coverage", "own": "run FILE.py:NAME"}


@dataclass(frozen=True)
class Call:
    """Paths are relative to the folder of one size."""

    verb: str
    arguments: list
    options: dict = field(default_factory=dict)
    task: str | None = None
    """Whose model it loads, if any."""
    rows: int = 0
    """How many inputs that model has to run in batches."""
    replays: int = 0
    """And alone, besides the findings that a new campaign makes."""

    def words(self):
        words = [self.verb, *self.arguments]
        for name, value in self.options.items():
            values = [] if value is True else value if isinstance(value, tuple) else [value]
            words += ["--" + name.replace("_", "-"), *values]
        return list(map(str, words))


def applies(job, runtime):
    if job in ("generate", "coverage", "quantization"):
        return runtime.is_network
    if job in ("certify", "verify"):
        has_forms = runtime.is_network and not runtime.file.endswith(".tflite")
        return has_forms or (job == "verify" and runtime.is_tabular)
    return job != "text" or runtime.is_network or runtime.file.startswith("plain")


def task_of(job, runtime):
    if runtime.is_tabular:
        return "table"
    return {"nan": "signals", "text": "text"}.get(job, "pictures")


def seeds_of(task):
    return {"table": "table.csv", "text": "text.txt"}.get(task, f"{task}.npz")


def campaign_call(job, runtime, out):
    task, table = task_of(job, runtime), runtime.is_tabular
    near = {"epsilon": 0.1 if table else 0.03}
    options = {
        "nan": {},
        "quantization": {"against": runtime.twin, **near},
        "differential": {"against": runtime.file.format(f"{task}_rival"), **near},
        "misclassification": near,
        "metamorphic": {"relation": "increasing(y, m0)" if table else "rotate:10", **near},
        "property": {"property": "y <= 0.999" if table else "y[0] <= y[1] or y[0] <= y[3]", **near},
        "text": {"executions": PROMPTS},
        "generate": {"objective": "coverage", "threshold": 0.5, **near},
        "own": {"objective": "objective.py:jumps", **near},
    }[job]
    options = {"objective": job, "seeds": seeds_of(task), "executions": EXECUTIONS} | options
    rows = options["executions"] * (2 if "against" in options else 1)
    if job == "text" and runtime.is_network:
        options |= {"vocabulary": "letters.json", "length": LETTERS_EACH}
        rows *= LETTERS_EACH
    options |= {"labels": "y"} if table else {}
    options |= {"threads": 1, "out": out, **runtime.trust}
    return Call("run", [runtime.file.format(task)], options, task, rows)


def stored_call(job, runtime, campaigns, out, task, findings):
    """`campaigns` are two of one model. The first has that many `findings`."""
    first, trust = campaigns[:1], runtime.trust
    return {
        "resume": Call("resume", first, {"executions": 2 * EXECUTIONS, **trust}, task, EXECUTIONS),
        "status": Call("status", first),
        "reproduce": Call("reproduce", first, trust, task, replays=findings),
        "minimize": Call("minimize", first, trust, task, replays=findings),
        "export": Call("export", first, {"npz": f"{out}.npz", "bundle": f"{out}.zip"}),
        "merge": Call("merge", [out, *campaigns]),
        "report": Call("report", first, {"out": f"{out}.html"}),
    }[job]


def model_call(job, runtime, seeds):
    task = task_of(job, runtime)
    model, shared = [runtime.file.format(task)], {"threads": 1, **runtime.trust}
    claim = {"range": (0.499, 0.501), "property": "y[0] <= 1.5"}
    if runtime.is_tabular:
        claim = {"spec": "table.json", "condition": "m0 >= 2 && m2 >= 2", "property": "y >= 0.001"}
    return {
        "inspect": Call("inspect", model, {"seeds": seeds_of(task), **runtime.trust}, task, 1),
        "coverage": Call("coverage", model, {"inputs": seeds_of(task), **shared}, task, seeds),
        "certify": Call("certify", model, {"inputs": "few.npz", **shared}, task, 1),
        "verify": Call("verify", model, {**claim, "timeout": 20, **shared}, task, 1),
        "check": Call("check", ["ring.xta"], {"query": "A[] inside <= 1"}),
    }[job]
