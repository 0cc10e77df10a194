"""Model-check a network of timed automata."""

import time
from math import inf
from pathlib import Path

from fuzzer.errors import InputError
from fuzzer.options import takes
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.proofs import CheckOptions
from fuzzer.processes.phases import phase
from fuzzer.reporting.check import Check
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.reporting.wording import counted
from fuzzer.verification.timed.answers import Answer
from fuzzer.verification.timed.budget import default_memory
from fuzzer.verification.timed.kernel.entry import prepare
from fuzzer.verification.timed.language.document import read_document, read_queries
from fuzzer.verification.timed.session import Session


@takes(CheckOptions)
def check(options: CheckOptions) -> Check:
    """Answer queries about an UPPAAL model, an .xml or .xta file.

    `query` is one or several as text, and `queries` a .q file. With neither, those stored in the
    model are used, or else those in the .q file of the same name. `timeout` is for all the
    queries together. `memory` is in MB, for the stored states. `verbose` shows progress.
    `report` is an HTML file to write.
    """
    query, queries, memory = options.query, options.queries, options.memory
    timeout = inf if options.timeout is None else parse_seconds("--timeout", options.timeout)
    if memory is not None and not memory > 0:
        raise InputError(f"--memory {memory:g} is not valid. Give a number above 0.")
    page = None if options.report is None else page_file(options.report)
    path, typed = Path(options.model), [query] if isinstance(query, str) else list(query)
    document = read_document(path)
    if queries is not None:
        texts = typed + read_queries(Path(queries))
    else:
        beside = path.with_suffix(".q")
        texts = typed or document.queries or (read_queries(beside) if beside.is_file() else [])
    with phase("Checking") as checking:

        def show(answer: Answer, states: int) -> None:
            checking.note(f"{counted(states, 'state')}: {answer.query}")

        session = Session(document, texts, memory * 2**20 if memory else default_memory(), show)
        if not texts:
            raise InputError(
                f"{queries or path} holds no query. Give one, such as --query 'A[] not deadlock'."
            )
        # A stored query that has gone stale does not keep the others from running.
        for answer in session.answers[: len(typed)]:
            if answer.error:
                raise InputError(answer.reason)
        if session.open:
            prepare()
        start = time.perf_counter()
        session.answer(timeout)
        result = Check(time.perf_counter() - start, session.answers)
    if page:
        from fuzzer.reporting.pages.check import check_page

        save_page(page, check_page(result, path.name))
    return result
