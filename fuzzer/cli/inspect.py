import fuzzer
from fuzzer.cli.output import Json, finish, working
from fuzzer.options import keywords
from fuzzer.options.analysis import InspectOptions


def inspect(options: InspectOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.inspection import inspection_text

    with working(as_json):
        result = fuzzer.inspect(**keywords(options))
    text = inspection_text(result)
    if spec := options.write_spec:
        text += f"\n\nWrote {spec}. Its limits are the seeds' own: widen them to what is valid."
    finish(as_json, result.to_json(), text)
