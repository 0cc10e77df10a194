"""Embeddings, masks and layer norms, so that a transformer is proved for all its tokens."""

import numpy as np
import onnxruntime
import pytest
from models import onnx_file
from verification.finite.proofs import prepared

import fuzzer
from fuzzer.properties.region import Region
from fuzzer.verification.finite import FinitenessProver

WIDTH, TOKENS, LENGTH = 8, 50, 6
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(TOKENS, WIDTH)).astype("f")
IDS = np.array([[3, 9, 4, 0, 0, 0], [7, 1, 30, 12, 2, 0]])
SEEDS = {"input_ids": IDS, "attention_mask": (IDS > 0).astype(int)}


def norm(x, y):
    return f"""{y}_mean = ReduceMean<axes = [-1]>({x})  {y}_d = Sub({x}, {y}_mean)
        {y}_square = Pow({y}_d, two)  {y}_variance = ReduceMean<axes = [-1]>({y}_square)
        {y}_safe = Add({y}_variance, epsilon)  {y}_root = Sqrt({y}_safe)
        {y}_unit = Div({y}_d, {y}_root)  {y}_scaled = Mul({y}_unit, ones)
        {y} = Add({y}_scaled, zeros)"""


def constants(width, epsilon):
    ones = np.ones(width, "f")
    return {"two": 2, "epsilon": epsilon, "ones": ones, "zeros": 0 * ones}


def encoder(table=TABLE, hidden=-np.inf, blocks=4):
    """As exporters wrote it before ONNX had a layer norm."""
    lines = [
        "h0 = Gather(table, input_ids)  keys = Unsqueeze(attention_mask, second)",
        "is_open = Cast<to = 9>(keys)  mask = Where(is_open, zero, hidden)",
    ]
    for n in range(blocks):
        lines += [
            f"q{n} = MatMul(h{n}, w)  k{n} = Transpose<perm = [0, 2, 1]>(h{n})",
            f"s{n} = MatMul(q{n}, k{n})  m{n} = Add(s{n}, mask)  p{n} = Softmax(m{n})",
            f"a{n} = MatMul(p{n}, h{n})  r{n} = Add(a{n}, h{n})",
            norm(f"r{n}", f"h{n + 1}"),
        ]
    graph = f"""(int64[N, {LENGTH}] input_ids, int64[N, {LENGTH}] attention_mask)
        => (float[N, {LENGTH}, {WIDTH}] h{blocks}) {{ {" ".join(lines)} }}"""
    given = {"table": table, "w": TABLE[:WIDTH], "hidden": float(hidden), "second": np.array([1])}
    return onnx_file("encoder.onnx", graph, 14, zero=0, **given, **constants(WIDTH, 1e-5))


def campaign(model, shortest=1, highest=TOKENS - 1):
    tokens = {"type": "tokens", "lower": 1, "upper": highest, "pad": 0, "min_length": shortest}
    mask = {"name": "attention_mask", "derived_from": "input_ids"}
    spec = {"input": [{"name": "input_ids", **tokens}, mask]}
    options = {"oracle": "cert", "executions": 1500, "threads": 1, "fixed_size": True}
    return fuzzer.run(model, objective="nan", seeds=SEEDS, spec=spec, **options)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f").min, -1e4])
def test_an_encoder_is_proved_for_all_tokens(hidden):
    assert campaign(encoder(hidden=hidden)).seeds.proved == 2


@pytest.mark.parametrize("fault", ["an empty text", "an unknown id", "a huge row"])
def test_a_faulty_encoder_is_broken_and_not_proved(fault):
    table = np.where(np.arange(TOKENS)[:, None] == 41, 1e20, TABLE).astype("f")
    model = encoder(table if fault == "a huge row" else TABLE)
    found = campaign(model, int(fault != "an empty text"), TOKENS - 1 + (fault == "an unknown id"))
    assert found.findings and not found.seeds.proved


def test_a_gather_along_another_axis_is_no_embedding():
    graph = "(int64[N, 1] x) => (float[1, N, 1] y) { y = Gather<axis = 1>(table, x) }"
    path = onnx_file("model.onnx", graph, table=np.ones((1, 1), "f"))
    model, seeds, _ = prepared(path, np.zeros((2, 1), int), 0, 0)
    assert not FinitenessProver(model, seeds)._plan.lookups


@pytest.mark.parametrize("shortest", [0, 1])
def test_attention_with_a_mask_in_pytorch(shortest):
    torch = pytest.importorskip("torch")

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding.from_pretrained(torch.tensor(TABLE), padding_idx=0)

        def forward(self, input_ids, attention_mask):
            h, mask = self.table(input_ids), attention_mask[:, None].bool()
            for _ in range(8):
                h = h + torch.nn.functional.scaled_dot_product_attention(h, h, h, mask)
                h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-12)
            return h

    assert campaign(Encoder(), shortest).seeds.proved == 2 * shortest


def test_the_bounds_of_a_fused_norm_hold_on_nearly_flat_rows():
    """There, ONNX Runtime's kernel for a sum and a norm can far exceed sqrt(width)."""
    width, level = 64, np.float32(1e6)
    body = f"n = Relu(x)  s = Add(n, x)  {norm('s', 'y')}"
    graph = f"(float[N, 1, {width}] x) => (float[N, 1, {width}] y) {{ {body} }}"
    path = onnx_file("model.onnx", graph, 14, **constants(width, 1e-12))
    is_odd = np.vstack([np.tri(width), np.eye(width)]).astype(bool)[:, None]
    levels = np.linspace(level / 2, level, 8, dtype="f")[:, None, None, None]
    rows = np.where(is_odd, np.nextafter(levels, 0 * level), levels).reshape(-1, 1, width)
    model, seeds, domain = prepared(path, RANDOM.random((2, 1, width), "f"), 0, float(level))
    low, high = FinitenessProver(model, seeds).bounds(Region.of(domain))["y"]
    (served,) = onnxruntime.InferenceSession(path).run(None, {"x": rows})
    assert ((low <= served) & (served <= high)).all()
