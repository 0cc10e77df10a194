"""A finding names the line of the user's code that is at fault."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import elementwise

import fuzzer
from fuzzer.graph.source_lines import recorded_line
from fuzzer.inputs.code import import_name
from fuzzer.reporting.explanation import explanation

SEEDS = np.full((2, 3), 0.5, "f")
TORCH = """import torch
def helper(x):
    safe = torch.log(x + 1)
    return safe + torch.log(x)  # here
class Net(torch.nn.Module):
    def forward(self, x):
        return helper(x * 2)
model = Net()
"""
EXPORTED = TORCH.replace("helper(x * 2)", "torch.log(x * 2)  # here").replace("  # here", "", 1)
JAX = """import jax, jax.numpy as jnp
@jax.jit
def helper(x):
    safe = jnp.log(x + 1)
    return safe + jnp.log(x)  # here
def model(x):
    return helper(x * jnp.float32(2))
"""
JAX_LIBRARY = """import jax.numpy as jnp
def model(x):
    safe = jnp.linalg.slogdet(jnp.eye(3) * (1 + x[:, :, None]))[1]
    return safe + jnp.linalg.slogdet(jnp.eye(3) * x[:, :, None])[1]  # here
"""
KERAS = """import keras
class Own(keras.Layer):
    def call(self, x):
        safe = keras.ops.log(x + 1)
        return safe + keras.ops.log(x)  # here
model = keras.Sequential([keras.Input((3,)), Own()])
"""
RAISES = """import numpy as np
def model(x):
    return np.linalg.inv(x[:, :, None] * np.eye(3))  # here
"""


def marked(code):
    """The place and the text of the marked line."""
    [(number, text)] = [each for each in enumerate(code.splitlines(), 1) if "# here" in each[1]]
    return f"net.py:{number}", text.strip()


def first_finding(model, **options):
    summary = fuzzer.run(
        model, seeds=SEEDS, range=(0, 1), executions=2000, max_findings=1, trust=True, **options
    )
    return summary.to_json()["findings"][0]


@pytest.mark.parametrize(
    "code",
    [TORCH, JAX, JAX_LIBRARY, KERAS, RAISES],
    ids=["torch", "jax", "jax library", "keras", "exception"],
)
def test_the_innermost_line_of_the_users_code_is_blamed(code):
    pytest.importorskip(code.split()[1].split(".")[0].strip(","))
    Path("net.py").write_text(code)
    finding = first_finding("net.py:model")
    assert (finding["source"], finding["source_text"]) == marked(code)
    assert "  At {}: {}".format(*marked(code)) in explanation(finding)


def test_an_export_keeps_the_line_though_the_file_is_gone():
    torch = pytest.importorskip("torch")
    (file := Path("net.py")).write_text(EXPORTED)
    torch.export.save(torch.export.export(import_name(file, "model"), (torch.ones(1, 3),)), "n.pt2")
    file.unlink()
    finding = first_finding("n.pt2")
    assert (finding["source"], finding["source_text"]) == marked(EXPORTED)


@pytest.mark.slow
def test_an_onnx_file_gives_the_line_that_its_exporter_kept():
    Path("net.py").write_text(EXPORTED + "torch.onnx.export(model, (torch.ones(1, 3),), 'n.onnx')")
    subprocess.run([sys.executable, "net.py"], check=True, capture_output=True)
    finding = first_finding("n.onnx")
    assert (finding["source"], finding["source_text"]) == marked(EXPORTED)


def test_the_line_that_starts_the_campaign_is_not_blamed(faulty):
    torch = pytest.importorskip("torch")
    assert first_finding(torch.nn.LayerNorm(3, eps=0))["source"] is None
    summary = fuzzer.run(**faulty, max_findings=1)
    assert summary.to_json()["findings"][0]["source"] is None


def test_a_trace_names_no_file_that_is_then_read(tmp_path):
    (secret := tmp_path / "secret.py").write_text("password = 1\n")
    assert recorded_line(f"{secret}(1): forward\n") == ("secret.py:1", "")
    assert recorded_line(f'File "{secret}", line 1, in forward') == ("secret.py:1", "")


def test_a_library_of_models_is_blamed_where_the_user_has_no_code():
    trace = (
        'File "C:\\env\\site-packages\\zoo\\net.py", line 7, in forward\n    y = self.norm(x)\n'
        'File "/env/site-packages/torch/nn/modules/a.py", line 9, in forward\n    return F.a(x)'
    )
    assert recorded_line(trace) == ("zoo/net.py:7", "y = self.norm(x)")


def test_the_operation_that_joins_a_batchs_rows_is_named():
    body = "q, scale, zero = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, scale, zero)"
    seeds = np.float32([[0.01, 0.013, 0.02], [900, 1, 1]])
    options = {"objective": "metamorphic", "relation": "batch", "task": "regression"}
    summary = fuzzer.run(elementwise(body, 3), seeds=seeds, executions=100, **options)
    assert summary.findings[0].details["mixed_by"] == "DynamicQuantizeLinear in q"
