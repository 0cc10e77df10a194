"""What the models that show only their outputs have in common."""

from fuzzer.graph import Graph
from fuzzer.inputs import InputSpec
from fuzzer.targets import Traits
from mutators.device import HOST, Batch
from mutators.domain import Domain


class Opaque:
    device = HOST
    traits = Traits()
    inputs: list[InputSpec]
    environment: dict[str, str]

    def predict(self, row: Batch) -> Batch:
        """Give the outputs by name, for any number of rows."""
        raise NotImplementedError

    def describe(self, row: Batch) -> Graph:
        outputs = {name: name for name in self.predict(row)}
        return Graph((), {name: f"input {name}" for name in row}, outputs)

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        return self._named(batch, self.predict(batch), names)

    def _named(self, batch: Batch, outputs: Batch, names: tuple[str, ...]) -> Batch:
        tensors = {f"input {name}": rows for name, rows in batch.items()} | outputs
        return {name: tensors[name] for name in names if name in tensors}


class PythonCode(Opaque):
    """A function or an estimator. It takes any batch, as the domain presents it."""

    def use_domain(self, domain: Domain) -> None:
        self.domain = domain
