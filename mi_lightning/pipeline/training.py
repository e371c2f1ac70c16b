"""Train the published networks with the configured critic, callbacks, Trainer and logger.

This is the only step of a job that imports torch and Lightning, so it runs after the answer.
"""

from dataclasses import replace

from mi_lightning.pipeline.config import Config
from mi_lightning.pipeline.logging import JobLogger
from mi_lightning.pipeline.plugins import create_component, create_factory
from mi_lightning.pipeline.tasks.base import TrainingData
from mi_lightning.results import JobResult


def add_published_estimates(
    result: JobResult, data: TrainingData, config: Config, logger: JobLogger
) -> JobResult:
    """Return `result` with the paper's five values and their history in its one estimate."""
    from mi_lightning.estimators.published.fit import fit_published

    plugins = config.plugins
    published = fit_published(
        data.x,
        data.y,
        groups=data.groups,
        seed=config.seed,
        held_out=data.held_out,
        settings=config.training,
        device=config.device,
        critic=create_factory("critic", config.critic, plugins),
        callbacks=[
            create_component(f"callbacks.{name}", component, plugins, "on_train_epoch_end")
            for name, component in config.callbacks.items()
            if component
        ],
        trainer=create_factory(
            "trainer", config.trainer, plugins, default_root_dir=logger.directory
        ),
        loggers=logger.list_lightning_loggers(),
    )
    (estimate,) = result.task_result.estimates
    estimates = [replace(estimate, **vars(published))]
    task_result = result.task_result.model_copy(update={"estimates": estimates})
    return result.model_copy(update={"task_result": task_result})
