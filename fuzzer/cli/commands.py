"""Build a command from a function whose `options` parameter is a record."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, fields
from inspect import Parameter, Signature, get_annotations, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fuzzer.cli.output import working
from fuzzer.cli.values import joined
from fuzzer.options import Argument, Option, declaration, flag_name

Verb = Callable[..., None]
_EVERYDAY = "Everyday options"


class Command(TyperCommand):
    """Reads options that take several words, and shows a long list of options in groups."""

    groups: dict[str, list[str]] | None = None
    """The names of the options under each title."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(joined(args)))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if not self.groups:
            super().format_options(ctx, formatter)
            return
        rows = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        for title, names in self.groups.items():
            with formatter.section(title):
                formatter.write_dl([rows[name] for name in names])


def build_command(name: str, verb: Verb, summary: str, epilog: str) -> Command:
    record = get_annotations(verb).get("options")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    callback = _with_fields_as_parameters(verb, record) if record else verb
    app.command(name, cls=Command, help=summary, epilog=epilog)(callback)
    command = typer.main.get_command(app)
    assert isinstance(command, Command)
    if hasattr(record, "everyday"):
        command.groups = _groups(record)
    return command


def _with_fields_as_parameters(verb: Verb, record: type) -> Verb:
    declared = {field.name: (field, option) for _, field, option in _declared(record)}

    def callback(**given: Any) -> None:
        values = {}
        with working(given["as_json"]):
            for name, (_, option) in declared.items():
                if (value := given.pop(name)) is not None:
                    values[name] = option.parse(value) if option.parse else value
            options = record(**values)
        verb(options, **given)

    _, *others = signature(verb).parameters.values()
    parameters = [
        *(_parameter(field, option) for field, option in declared.values()),
        *(each.replace(kind=Parameter.KEYWORD_ONLY) for each in others),
    ]
    callback.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {each.name: each.annotation for each in parameters}
    return callback


def _declared(record: type) -> Iterator[tuple[Any, Field[Any], Option]]:
    """Yield each option with the class that declares it: the record's own, and then its bases'."""
    left = {field.name: field for field in fields(record)}
    for owner in record.__mro__:
        for name in get_annotations(owner):
            if (field := left.pop(name, None)) and (option := declaration(field.type)[1]):
                yield owner, field, option


def _parameter(field: Field[Any], option: Option) -> Parameter:
    """Describe a field to Typer. All but flags and plain numbers reach the verb as text."""
    kind = declaration(field.type)[0]
    default = Parameter.empty if field.default is MISSING else field.default
    if option.repeatable:
        kind, default = list[str] | None, None
    elif kind not in (bool, int, int | None, float, float | None):
        kind = str | None
    if isinstance(option, Argument):
        shown = typer.Argument(metavar=option.metavar, help=option.help)
    else:
        flag = flag_name(field.name)
        names = option.names or [f"{flag}/--no-{flag[2:]}" if default is True else flag]
        shown = typer.Option(*names, metavar=option.metavar or None, help=option.help)
    annotation = Annotated[kind, shown]  # type: ignore[valid-type]
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _groups(record: Any) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {"Arguments": [], _EVERYDAY: [*record.everyday, "help"]}
    for owner, field, option in _declared(record):
        if field.name not in record.everyday:
            title = "Arguments" if isinstance(option, Argument) else owner.title
            groups.setdefault(title, []).append(field.name)
    return groups
