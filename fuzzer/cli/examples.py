"""The examples that end each verb's `--help`."""

EXAMPLES = {
    "run": (
        "fuzz run --objective nan",
        "fuzz run model.keras --objective nan --seeds seeds.npy --range 0 1",
        "fuzz run model.keras --objective quantization --against int8.tflite --seeds test.npz",
        "fuzz run model.onnx --objective misclassification --seeds test.npz --epsilon 8/255",
    ),
    "resume": ("fuzz resume runs/first --time 12h",),
    "status": ("fuzz status runs/first --json",),
    "reproduce": (
        "fuzz reproduce runs/first",
        "fuzz reproduce runs/first --model repaired.keras",
    ),
    "minimize": ("fuzz minimize runs/first",),
    "repair": (
        "fuzz repair runs/nan --out repaired.onnx",
        "fuzz repair runs/converted --out int8.onnx --min-margin 1 --report trade.html",
    ),
    "export": ("fuzz export runs/first --pytest test_findings.py",),
    "merge": ("fuzz merge runs/both runs/first runs/second",),
    "report": ("fuzz report runs/first --out report.html",),
    "inspect": (
        "fuzz inspect model.onnx",
        "fuzz inspect model.json --seeds rows.csv --write-spec draft.json",
    ),
    "coverage": ("fuzz coverage model.keras --inputs test.npz --profile train.npz",),
    "certify": ("fuzz certify model.onnx --inputs test.npz --range 0 1",),
    "verify": (
        'fuzz verify model.json --spec spec.json --condition "area >= 300" --property "y >= 5e5"',
        'fuzz verify model.json --spec spec.json --property "increasing(y, area)" --ranges',
        "fuzz verify network.onnx --vnnlib property.vnnlib",
    ),
    "check": ('fuzz check handler.xta --query "A[] not deadlock"',),
}


def epilog(verb: str) -> str:
    examples = EXAMPLES[verb]
    # After a line that holds only a backspace, the help formatter does not wrap.
    return "\n".join(["\b", "Examples:" if examples[1:] else "Example:", *examples])
