"""The PyTorch programs of GRIST (github.com/Jacob-yen/GRIST), searched by the NaN objective.

python benchmarks/grist.py CHECKOUT [ID...]

Each program runs as it is written, with a few turns of its own training loop on its own data. The
statements of that loop up to the loss then become the model, and its input the only seed.
"""

import argparse
import ast
import contextlib
import io
import math
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from common import campaign, header, mnist_digits, mnist_labels, row, verdict

IDS = (4, 5, 12, 13, 22, 23, 26, 27, 32, 33, 34, 37, 38, 46, 47, 51, 53, 54, 56, 57, 62, 63)
TURNS, EXECUTIONS, UNCLIPPED, TARGET_SECONDS = 10, 5_000, 1e4, 0.3
ABSENT = ("myutil", "matplotlib", "torchvision", "torch_scatter", "torch_sparse", "torch_cluster",
          "torch_spline_conv", "networkx", "plyfile", "rdflib", "scripts.utils")  # fmt: skip
BOOKKEEPING = ("obj_", "zero_grad", ".append(", "loss_checker", "accuracy", "monitor_vars")


class Reached(Exception):
    """The program has come to its search, with a function, its input and its variables."""


class Searcher:
    """Stands in for GRIST's own search, and leaves the data as it is."""

    limits = None

    def __init__(self, *args, **kwargs):
        pass

    def build(self, batch_size, min_val=None, max_val=None):
        Searcher.limits = None if min_val is None else (min_val, max_val)

    def update_batch_data(self, monitor_var, input_data, clip=True):
        return input_data.detach(), None

    def switch_new_data(self, new_data_dict, old_data_dict, scores_rank):
        return new_data_dict["x"], new_data_dict.get("y")

    def loss_checker(self, *args):
        pass

    check_time = loss_checker


class StandIns:
    """Imports a stand-in for each library that only plots, downloads or is no longer built."""

    def find_spec(self, name, path, target=None):
        is_absent = any(f"{name}.".startswith(f"{each}.") for each in ABSENT)
        # This package's own code makes folders in the user's home.
        is_bare = name.endswith("ID_5.matchzoo")
        if is_bare:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(Path(next(iter(path))) / "matchzoo")]
            return spec
        return ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec):
        module = MagicMock(__name__=spec.name, __path__=[], __spec__=spec)
        module.GradientSearcher = Searcher
        module.datasets.MNIST = module.datasets.FashionMNIST = digits
        module.scatter_add = lambda values, index, dim, dim_size: values.new_zeros(
            dim_size
        ).index_add(dim, index, values)
        return module

    def exec_module(self, module):
        pass


def digits(*args, **kwargs):
    images, labels = mnist_digits(1024).reshape(-1, 1, 28, 28), mnist_labels(1024)
    return torch.utils.data.TensorDataset(torch.tensor(images), torch.tensor(labels))


class Rewriter(ast.NodeTransformer):
    """Ends the search loop after a few turns, and hands its first half over as a function."""

    def visit_While(self, loop):
        calls = [each for each in ast.walk(loop) if isinstance(each, ast.Call)]
        updates = [each for each in calls if "update_batch_data" in ast.unparse(each.func)]
        if not updates:
            return loop
        name = next(ast.unparse(k.value) for k in updates[0].keywords if k.arg == "input_data")
        lines = list(map(ast.unparse, loop.body))
        end = next(n for n, line in enumerate(lines) if line.startswith("monitor_vars ="))
        loss = ast.unparse(loop.body[end].value.values[0])
        kept = [each for each in lines[:end] if not self._is_bookkeeping(each)]
        function = ast.parse(f"def forward({name}): pass").body[0]
        function.body = ast.parse("\n".join(["Variable = attached", *kept, f"return {loss}"])).body
        function = ast.parse(ast.unparse(function).replace("torch.autograd.Variable", "Variable"))
        training = ast.parse(f"for _ in range({TURNS}): pass").body[0]
        training.body = loop.body
        return [
            training,
            *function.body,
            *ast.parse(f"raise Reached(forward, {name}, locals())").body,
        ]

    visit_For = visit_While

    def _is_bookkeeping(self, line):
        return (
            not line.startswith("loss,")
            and not line.startswith("(loss,")
            and any(word in line for word in BOOKKEEPING)
        )


class Program(torch.nn.Module):
    """Takes the program's whole batch as one input."""

    def __init__(self, function, variables):
        super().__init__()
        self.function = function
        for name, value in variables.items():
            if isinstance(value, torch.nn.Module):
                self.add_module(name, value)

    def forward(self, x):
        (batch,) = x
        return {"loss": self.function(batch)}


def load(checkout, number):
    folder = checkout / f"scripts/study_case/ID_{number}"
    path = min(folder.rglob("*_grist.py"), key=lambda each: len(each.parts))
    if "update_batch_data" not in (text := path.read_text()):
        raise RuntimeError("its loop is inside an old skorch, and its data on OpenML")
    code = compile(ast.fix_missing_locations(Rewriter().visit(ast.parse(text))), path, "exec")
    sys.meta_path.insert(0, stand_ins := StandIns())
    torch.manual_seed(0)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, {"Reached": Reached, "attached": lambda tensor, **_: tensor})
    except Reached as reached:
        function, seed, variables = reached.args
        return SimpleNamespace(model=Program(function, variables), seed=seed.detach().numpy())
    finally:
        sys.meta_path.remove(stand_ins)


def search(program):
    """Where GRIST clips the input, only its training can reach the fault: search the weights."""
    limits = Searcher.limits
    options = (
        {"range": limits, "mutate": ["x", "weights"]}
        if limits
        else {"range": (-UNCLIPPED, UNCLIPPED)}
    )
    options |= {"seeds": program.seed[None], "executions": EXECUTIONS, "max_findings": 1}
    for gradients in (False, True):
        if findings := campaign(program.model, gradients=gradients, **options).findings:
            return findings[0], "weights" if limits else "input"
    return None, ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("checkout", type=Path)
    parser.add_argument("ids", type=int, nargs="*", default=IDS)
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.checkout))
    header("Program", "Searched", "Cause", "Executions", "Seconds")
    seconds = []
    for number in arguments.ids:
        try:
            program = load(arguments.checkout, number)
        except Exception as error:
            row(number, "", f"not run: {error}", "", "")
            continue
        finding, searched = search(program)
        seconds.append(finding.seconds if finding else math.inf)
        cells = (finding.cause, f"{finding.executions:,}") if finding else ("missed", "")
        row(number, searched, *cells, f"{seconds[-1]:.2f}")
    found = sum(map(math.isfinite, seconds))
    print(f"\nFound {found} of the {len(seconds)} that run: {verdict(found == len(seconds))}.")
    print(f"Median {median(seconds):.2f} s: {verdict(median(seconds) <= TARGET_SECONDS)}.")
