"""A model's operations as runtime-free records, and what each kind of operation means."""

from fuzzer.graph.records import Graph, Op, TensorInfo, gradient_name, gradient_source

__all__ = ["Graph", "Op", "TensorInfo", "gradient_name", "gradient_source"]
