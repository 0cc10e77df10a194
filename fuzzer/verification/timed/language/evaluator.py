"""Terms evaluated directly, for constants and for the simulator. The search does not use this."""

from dataclasses import dataclass
from math import inf

from fuzzer.verification.timed.language.memory import Memory
from fuzzer.verification.timed.language.terms import Fault, Term, calculate


class _Return(Exception):
    pass


@dataclass
class Evaluator:
    memory: Memory
    state: list[int] | None = None
    """None where only constants may be read."""
    writable: bool = False
    choice: int = 0
    rounds_left: float = inf

    def __call__(self, term: Term) -> int:
        op, args, data, _ = term
        match op:
            case "const":
                return data
            case "load":
                return self._read(self(args[0]))
            case "store" | "point":
                return self._write(self(args[0]), self(args[1]))
            case "index":
                base, index = self(args[0]), self(args[1])
                if not data.low <= index < data.low + data.length:
                    last = data.low + data.length - 1
                    raise Fault(
                        f"the index {index} of {data.name} is out of range [{data.low}, {last}]"
                    )
                return base + (index - data.low) * data.stride
            case "field":
                return self(args[0]) + data
            case "copy":
                target, source = self(args[0]), self(args[1])
                for offset in range(data):
                    self._write(target + offset, self._read(source + offset))
                return 0
            case "same":
                first, second = self(args[0]), self(args[1])
                return all(self._read(first + k) == self._read(second + k) for k in range(data))
            case "and":
                return all(map(self, args))
            case "or":
                return any(map(self, args))
            case "if":
                return self(args[1] if self(args[0]) else args[2])
            case "seq":
                return [self(part) for part in args][-1]
            case "loop":
                if data:
                    self(args[1])
                while self(args[0]):
                    self._round(args[1])
                return 0
            case "each":
                for value in range(data[0], data[1] + 1):
                    self._write(args[0].data, value)
                    if not self._round(args[1]):
                        return 0
                return 1
            case "invoke":
                try:
                    self(data.term)
                except _Return:
                    return 0
                return 0
            case "return":
                raise _Return
            case "fail":
                raise Fault(data)
            case "choice" if self.state is not None:
                return self.choice
            case "choice" | "reset" | "bound" | "deadlock":
                return self.timed(term)
        return calculate(op, self(args[0]), self(args[1]))

    def timed(self, term: Term) -> int:
        raise Fault("it depends on a clock or a selection")

    def _round(self, body: Term) -> int:
        self.rounds_left -= 1
        if self.rounds_left < 0:
            raise Fault("a loop does not end")
        return self(body)

    def _read(self, address: int) -> int:
        if address < 0:
            return self.memory.rest[address]
        if self.state is None:
            raise Fault(f"{self.memory.variables[address].name} is a variable")
        return self.state[address]

    def _write(self, address: int, value: int) -> int:
        name, (low, high, _), _ = self.memory.variables[address]
        if not low <= value <= high:
            raise Fault(f"{name} would become {value}, which is out of range [{low}, {high}]")
        if address < 0:
            self.memory.rest[address] = value
        elif self.state is not None and self.writable:
            self.state[address] = value
        else:
            raise Fault(f"{name} is changed, which only an update may do")
        return value
