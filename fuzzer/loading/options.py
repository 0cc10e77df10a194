"""Turn a verb's options into those of the loaders."""

from fuzzer.inputs.scaling import Scaling
from fuzzer.options.shared import CodeOptions, ScalingOptions
from fuzzer.options.types import paths
from fuzzer.targets import Options


def scaling_of(options: ScalingOptions) -> Scaling:
    return Scaling(options.scale, options.mean, options.std)


def runtime_options(
    code: CodeOptions, signature: str | None, device: str = "cpu", threads: int | None = None
) -> Options:
    return Options(
        device, threads, trust=code.trust, imports=paths(code.imports), signature=signature
    )
