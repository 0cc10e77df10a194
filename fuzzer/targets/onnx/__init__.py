"""ONNX files, run by ONNX Runtime."""

from fuzzer.processes.settings import NO_TELEMETRY, default_environment

default_environment(**NO_TELEMETRY)  # ONNX Runtime reads it as it is imported.
