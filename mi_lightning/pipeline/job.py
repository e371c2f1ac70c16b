"""One job: read the corpora, build a dataset, run the task, and store and log the result."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

from mi_lightning.errors import InputError
from mi_lightning.estimators.base import Estimator
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.estimators.multiple_testing import DEFAULT_PERMUTATIONS, scale_permutations
from mi_lightning.pipeline import storage
from mi_lightning.pipeline.builder import DatasetBuilder
from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.loading import FeatureLoader
from mi_lightning.pipeline.logging import JobLogger
from mi_lightning.pipeline.outputs import (
    PAGE_FILE,
    TRACEBACK_FILE,
    StagedJob,
    check_conflicts,
    stage_job,
)
from mi_lightning.pipeline.plugins import TARGET_KEY, create_component, import_plugins
from mi_lightning.pipeline.reference import estimate_reference
from mi_lightning.pipeline.report_process import ReportWriter
from mi_lightning.pipeline.selection import StudyDesign
from mi_lightning.pipeline.sequence_builder import SequenceBuilder
from mi_lightning.pipeline.sources import CORPUS, SPEAKER, read_sources
from mi_lightning.pipeline.sweep import SweepMember
from mi_lightning.pipeline.tasks import TASK_TYPES
from mi_lightning.pipeline.tasks.base import TaskContext
from mi_lightning.pipeline.tasks.estimate import EstimateTask
from mi_lightning.pipeline.track_loading import TrackLoader
from mi_lightning.pipeline.training import add_published_estimates
from mi_lightning.progress import show_progress
from mi_lightning.results import (
    CALIBRATED_ESTIMATOR,
    PAPER_ESTIMATOR,
    RESULT_FILE,
    JobResult,
    VariableSummary,
    read_job_result,
)
from mi_lightning.task_results import EstimateResult, TaskResult


def run_job(
    config: Config,
    directory: Path,
    command: str,
    *,
    sweep: SweepMember | None = None,
    extra_files: Mapping[str, str] | None = None,
    on_answer: Callable[[JobResult], None] | None = None,
    report_writer: ReportWriter | None = None,
) -> None:
    """Run a job, and write its files to `directory`.

    Args:
        command: The command line that repeats the job.
        sweep: The job's position in a sweep. Such a job shares work, and reuses a finished one.
        extra_files: Text to store beside the result, by relative path.
        on_answer: Receives the result as soon as it is known, before any network is trained.
        report_writer: By default, the report is written in this process.
    """
    inputs, report_writer = config.list_input_paths(), report_writer or ReportWriter()
    with stage_job(directory, command, inputs, in_sweep=sweep is not None) as staged:
        for name, text in (extra_files or {}).items():
            (staged.staging_directory / name).parent.mkdir(exist_ok=True)
            (staged.staging_directory / name).write_text(text, encoding="utf-8")
        import_plugins(config.plugins)
        logger = JobLogger(config, staged.staging_directory, sweep)
        try:
            job = Job(config, command, sweep)
            # A reader may have read files that no setting names.
            read_files = [path for corpus in job.sources.corpora for path in corpus.input_files]
            check_conflicts(directory, storage.list_task_files(config), read_files)
            if sweep and (
                finished := storage.find_finished_job(config, job.fingerprint, sweep, directory)
            ):
                result = _reuse_finished_job(finished, sweep, staged, logger)
            else:
                result = _compute_result(job, staged, logger, on_answer)
            staged.fingerprint = job.fingerprint
            if result:
                with report_writer.write_in_background(staged.staging_directory):
                    logger.log_result(result)
        except BaseException as error:
            if sweep and not isinstance(error, InputError | OSError | KeyboardInterrupt):
                path = staged.staging_directory / TRACEBACK_FILE
                path.write_text(traceback.format_exc(), encoding="utf-8")
            logger.log_error(error)
            raise
    if sweep:
        storage.register_job(config, job.fingerprint, sweep, directory)


class Job:
    """A job whose names are resolved and whose dataset is built."""

    def __init__(self, config: Config, command: str, sweep: SweepMember | None = None) -> None:
        self.config, self.command = config, command
        self.is_calibrated = config.protocol.name == "calibrated"
        self.memo = sweep.create_memo() if sweep else None
        self.loader = (FeatureLoader if config.level == "utterance" else TrackLoader)(config)
        self.sources = read_sources(config, self.loader, self.memo)
        design = (
            self.sources.resolver.resolve_design(config) if config.reads_data else StudyDesign()
        )
        context = TaskContext(config, self.sources, design, self.loader.count_layers)
        self.task = TASK_TYPES[config.task, config.protocol.name](context)
        self.estimator = self._create_estimator()
        design = design if self.is_calibrated else StudyDesign()
        variables = self.task.required_variables
        if isinstance(self.loader, TrackLoader):
            builder = SequenceBuilder(config, self.sources, self.loader, variables, design)
        else:
            builder = DatasetBuilder(config, self.sources, self.loader, variables, design)
        self.dataset = builder.build_dataset()
        self.fingerprint = storage.compute_fingerprint(config, self.dataset)

    def run_task(self) -> JobResult:
        task, dataset = self.task, self.dataset
        with show_progress(f"Running task={self.config.task}"):
            task_result = task.run_task(dataset, self.estimator)
        if isinstance(task, EstimateTask) and self.config.level == "utterance":
            reference = estimate_reference(
                self.config, self.loader, dataset, self.estimator, (task.x, task.y)
            )
            task_result = task_result.model_copy(update={"reference": reference})
        return self._build_result(task_result)

    def _create_estimator(self) -> Estimator:
        config, permutations = self.config, self.config.permutations
        if self.task.test_count > 1:
            permutations = scale_permutations(
                permutations or DEFAULT_PERMUTATIONS, self.task.test_count
            )
        defaults = {"seed": config.seed, "permutations": permutations, "memo": self.memo}
        defaults = {name: value for name, value in defaults.items() if value is not None}
        return create_component(
            "estimator", config.estimator, config.plugins, "estimate_mi", **defaults
        )

    def _build_result(self, task_result: TaskResult) -> JobResult:
        config, dataset = self.config, self.dataset
        design, provenance = dataset.design, dataset.provenance
        variables = self.task.list_variables()
        # The estimator decides whether a numeric `given` column is a covariate instead.
        covariates = [column.name for column in design.covariates]
        covariates += [
            column.name
            for column in design.given
            if any(column.name in each.covariates for each in (task_result, *task_result.estimates))
        ]
        notes = [*task_result.notes, *provenance.notes, *self._list_design_notes()]
        return JobResult(
            task=config.task,
            protocol=config.protocol.name,
            estimator=self._get_estimator_name(),
            datasets=provenance.corpora[0].name
            if config.datasets.reader and config.reads_data
            else config.datasets_name,
            own_data=config.has_user_data,
            task_result=task_result,
            notes=list(dict.fromkeys(notes)),
            variables={
                each.name: VariableSummary(
                    columns=each.column_names,
                    categorical=each.is_categorical,
                    layer=each.layer,
                    tokens=each.is_categorical and all(column.vector for column in each.columns),
                )
                for each in variables
            },
            where=self.sources.where,
            given=[column.name for column in design.given if column.name not in covariates],
            covariates=list(dict.fromkeys(covariates)),
            item=design.item.name if design.item else None,
            sequence=design.sequence.name if design.sequence else None,
            permutations=task_result.permutations or getattr(self.estimator, "permutations", None)
            if self.is_calibrated
            else None,
            samples=provenance.samples,
            level=config.level,
            tier=config.tier,
            frame_rate=provenance.frame_rate,
            pooling=config.pooling,
            merged_classes=dict(dataset.merged_classes),
            seed=config.seed,
            units=config.units,
            corpora=provenance.corpora,
            class_counts=dataset.count_classes(variables),
            skipped=provenance.skipped,
            losses=provenance.losses,
            extractors=list(provenance.extraction.extractors),
            analysis=provenance.extraction.analysis,
            model=provenance.extraction.model,
            model_revision=provenance.extraction.model_revision,
            versions=storage.get_versions(),
            settings=asdict(config),
            command=self.command,
            fingerprint=self.fingerprint,
        )

    def _get_estimator_name(self) -> str:
        if not self.is_calibrated:
            return PAPER_ESTIMATOR
        is_default = type(self.estimator) is CalibratedEstimator
        return CALIBRATED_ESTIMATOR if is_default else self.config.estimator[TARGET_KEY]

    def _list_design_notes(self) -> list[str]:
        config, design = self.config, self.dataset.design
        if not self.is_calibrated:
            ignored = [key for key in ("covariates", "item", "sequence") if getattr(config, key)]
            return [f"protocol=paper ignores {' and '.join(ignored)}."] if ignored else []
        separates_corpora = {CORPUS, SPEAKER} & {*design.given, *design.covariates}
        if len(self.dataset.provenance.corpora) > 1 and not separates_corpora:
            return ["Corpora are pooled, so their microphones count. Add corpus to given."]
        return []


def _compute_result(
    job: Job, staged: StagedJob, logger: JobLogger, on_answer: Callable[[JobResult], None] | None
) -> JobResult:
    result = job.run_task()
    if on_answer:
        on_answer(result)
    _name_run(logger, result)
    if training_data := job.task.select_training_data(job.dataset):
        with show_progress("Training the published networks"):
            result = add_published_estimates(result, training_data, job.config, logger)
    storage.write_result_files(staged.staging_directory, result, job.dataset)
    return result


def _reuse_finished_job(
    finished: storage.FinishedJob, sweep: SweepMember, staged: StagedJob, logger: JobLogger
) -> JobResult | None:
    """Copy `finished`. Return its result, or None if this sweep has reported and logged it."""
    source, manifest = finished
    is_same_sweep = source.is_relative_to(sweep.sweep_directory)
    if is_same_sweep and manifest.command == staged.command and PAGE_FILE in manifest.paths:
        storage.copy_paths(source, staged.staging_directory, manifest.paths)
        return None
    names = [name for name in manifest.paths if Path(name).parts[0] not in storage.DERIVED_OUTPUTS]
    storage.copy_paths(source, staged.staging_directory, names)
    result = read_job_result(staged.staging_directory / RESULT_FILE)
    _name_run(logger, result)
    logger.replay_curves(result, storage.read_history(staged.staging_directory))
    return result


def _name_run(logger: JobLogger, result: JobResult) -> None:
    if isinstance(result.task_result, EstimateResult):
        logger.subject = result.task_result.pair
