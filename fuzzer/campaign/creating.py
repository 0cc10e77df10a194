"""Load and calibrate what a new campaign needs, and write its first record."""

from dataclasses import asdict, replace
from datetime import datetime
from importlib.metadata import version

from corpus.store import Store
from fuzzer.campaign.folder import new_folder
from fuzzer.campaign.loading import Assembly, ModelLoader
from fuzzer.campaign.prior import PriorCampaign, domain_options, is_campaign
from fuzzer.campaign.request import Request
from fuzzer.engine.components import Components
from fuzzer.engine.pace import seeds_to_sample
from fuzzer.errors import InputError
from fuzzer.inputs import plain
from fuzzer.inputs.code import modules_beside
from fuzzer.loading.options import scaling_of
from fuzzer.loading.preparation import Prepared, load_like, prepare, resized, spare_parameters
from fuzzer.loading.sizes import SizePlanner, SizeRequest
from fuzzer.loading.weights import growth_in, has_input_called_weights, with_weights
from fuzzer.objectives.claims import within_condition
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.processes.phases import phase
from fuzzer.record import Record
from fuzzer.reporting.live import Silent
from fuzzer.reporting.text import accuracy_line
from fuzzer.reporting.wording import counted
from fuzzer.targets.accuracy import Accuracy, measure_accuracy
from fuzzer.targets.growth import Growth
from fuzzer.targets.model import Model
from mutators.device import row_count
from mutators.domain.weights import WEIGHTS


class NewCampaign:
    """A campaign whose models and seeds are loaded, and which is not yet on disk."""

    def __init__(self, request: Request) -> None:
        self._request, options = request, request.options
        self._prior = PriorCampaign(options.seeds) if is_campaign(options.seeds) else None
        self._domain_options = domain_options(request.limits, options.spec)
        self._all_domain_options = (
            self._prior.overlaid(self._domain_options) if self._prior else self._domain_options
        )
        self._loader = ModelLoader(
            request.source, request.settings, request.objects, request.execution, options.trust
        )
        self.assembly = request.execution.gpu.attempt(lambda: self._assemble(self._prepare()))

    def save(self, display: Silent) -> Store:
        """Say what the seeds show, and create the store."""
        request, prior, options = self._request, self._prior, self._request.options
        components = self.assembly.components
        context, seeds = components.context, row_count(components.context.seeds)
        if accuracy := _accuracy(components):
            display.say(accuracy_line(accuracy))
        if options.seeds is None:
            display.say(f"Seeds:    none given, so {seeds} were drawn at random from the domain")
        # A head start would make the same model look worse than its baseline.
        inheritance = (
            prior.inheritance if prior and request.inherits and not request.baseline else None
        )
        inherited = len(inheritance.seeds) if inheritance else 0
        if inheritance:
            found = counted(inherited, "input")
            display.say(
                f"Seeds:    those of {options.seeds}; {found} that it found will be run first"
            )
        reference = asdict(request.baseline.reference(context)) if request.baseline else None
        request.execution.disk_for(sum(rows.nbytes for rows in context.seeds.values()))
        with new_folder(options.out, self._loader) as directory:
            model, *against = self.assembly.model_entries(directory)
            record = Record(
                created=datetime.now().astimezone().isoformat(timespec="seconds"),
                modelfuzz=version("modelfuzz"),
                model=model,
                against=against,
                settings=request.settings,
                budget=request.budget,
                resources=request.execution.resources,
                domain=context.domain.to_json(),
                domain_options=self._all_domain_options,
                sizes=context.sizes,
                modules=self._modules(),
                needs_trust=request.needs_trust,
                inherited=inherited,
                head_start=bool(inherited),
                baseline_reference=reference,
                seeds=seeds,
                accuracy=asdict(accuracy) if accuracy else None,
                calibration=context.calibration,
                goals=self.assembly.goals,
                coverage_width=self.assembly.coverage_width,
                is_test_set=not components.traits.has_findings,
                ranked=components.is_ranked,
            )
            if inheritance and inherited:
                inheritance.keep_in(directory)
            state = {} if context.labels is None else {"labels": context.labels}
            return Store.create(directory, context.seeds, record.to_json(), state)

    def _prepare(self) -> Prepared:
        """Load the model and its seeds. If its weights are searched, it is opened once more."""
        loader, mutated = self._loader, self._all_domain_options.get("mutate", ())
        loader.growth = found = Growth() if WEIGHTS in map(plain, mutated) else None
        ready = self._prepare_inputs()
        if not found or has_input_called_weights(ready.seeds.inputs):
            return ready
        if not self._request.traits.judges_finiteness or self._request.settings.oracles:
            raise InputError("--mutate weights is for --objective nan, with no --oracle.")
        rows, domain = with_weights(ready.model, found, ready.seeds.rows, ready.domain)
        loader.growth = growth_in(domain)
        if self._prior:
            self._prior.inherit_weights(domain)
        model = Model(loader.open(), rows, ready.model.name, domain, on_host=loader.needs_host)
        return Prepared(model, replace(ready.seeds, rows=rows), domain)

    def _prepare_inputs(self) -> Prepared:
        request, options, loader = self._request, self._request.options, self._loader
        target, name, scaling = loader.open(), loader.source.name, scaling_of(options)
        if self._prior:
            given, limits = self._domain_options, request.limits
            return self._prior.prepared(
                target, name, options.labels, given, limits, scaling, loader.needs_host
            )
        others = [each.source for each in request.compared]
        return prepare(
            target,
            name,
            seeds=options.seeds,
            labels=options.labels,
            spec=options.spec,
            scaling=scaling,
            limits=request.limits,
            seed=request.baseline.drawn_with if request.baseline else options.seed,
            on_host=loader.needs_host,
            withheld=spare_parameters(request.source, others) if request.limits.stay_near else (),
        )

    def _assemble(self, ready: Prepared) -> Assembly:
        request, options, seeds = self._request, self._request.options, ready.seeds
        context = self._loader.context(
            ready.model, ready.domain, seeds.rows, seeds.labels, request.compared
        )
        planner = self._size_planner(context, ready)
        if resize := planner.for_the_seeds():
            if self._prior:
                self._prior.inheritance.inputs = resize(self._prior.inheritance.inputs)
            return self._assemble(resized(ready, resize, self._loader.needs_host))
        context = replace(context, sizes=planner.plan())
        if request.settings.objective_options.property:
            context = replace(context, domain=within_condition(context))
        if request.baseline:
            context = request.baseline.applied_to(context)
        context = context.sampling_at_most(seeds_to_sample(request.budget, context))
        profile = None
        if options.profile is not None:
            profile = load_like(ready, options.profile, scaling_of(options))
        return self._loader.assemble(context, profile)

    def _size_planner(self, context: ObjectiveContext, ready: Prepared) -> SizePlanner:
        request, given = self._request, self._all_domain_options
        by_default = request.traits.varies_sizes and not given.get("fixed_size")
        # A baseline that kept the seeds' shapes has nothing to compare other sizes with.
        by_default = by_default and (not request.baseline or request.baseline.varies_sizes)
        twins = zip(self._loader.compared, context.others, strict=True)
        asked = SizeRequest(
            given.get("size", {}),
            by_default,
            ready.seeds.inputs,
            [model for each, model in twins if each.twin],
        )
        return SizePlanner([context.model, *context.others], context.domain, context.seeds, asked)

    def _modules(self) -> dict[str, list[str]]:
        """List, for each Python file in use, the modules that it may need from beside it."""
        files = [
            each.path for each in self._loader.sources if each and each.path and each.attribute
        ]
        found: dict[str, list[str]] = {}
        for file in (*files, *self._request.settings.code_files()):
            found.setdefault(file.name, []).extend(modules_beside(file))
        return found


@phase("Scoring the seeds")
def _accuracy(components: Components) -> Accuracy | None:
    context = components.context
    if context.labels is None:
        return None
    return measure_accuracy(
        context.model, context.seeds, context.labels, context.batch_size, context.most_sampled
    )
