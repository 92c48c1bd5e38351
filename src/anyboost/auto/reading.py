"""Reading a fit's rows, and refusing what cannot work, before any model is trained."""

from collections.abc import Sequence
from dataclasses import replace

from anyboost.auto.class_order import settle_class_order
from anyboost.auto.clicks import learn_position_bias
from anyboost.auto.combinations import check_combinations
from anyboost.auto.config import Config
from anyboost.auto.defaults import without_search
from anyboost.boosting.levels import for_schema
from anyboost.checks.copies import with_copies, without_copied_levels
from anyboost.checks.panels import warn_of_series
from anyboost.checks.unread_dates import warn_of_unread_dates
from anyboost.data.sources.source import release_memory
from anyboost.data.table import Dataset
from anyboost.model.model import Model, refuse_offset_to_votes
from anyboost.parallel.context import ParallelContext
from anyboost.tasks.inputs import Inputs
from anyboost.training.methods import objective_of
from anyboost.training.session import Clock


def read_rows(
    config: Config,
    inputs: Inputs,
    validation: Sequence[Inputs],
    parallel: ParallelContext,
    earlier: Model | None,
    clock: Clock,
) -> tuple[Config, Dataset, list[Dataset]]:
    """Return the configuration with its task and seed settled, and the rows as datasets."""
    task, data = (config.task.for_model(earlier) if earlier else config.task).learn(
        inputs, parallel
    )
    if data.table.is_lazy:
        release_memory()
    config = replace(config, task=task, seed=parallel.allgather(config.draw_seed())[0])
    if earlier is not None:
        config = replace(config, earlier=for_schema(earlier.ensemble, task.schema))
    check_combinations(config, data)
    config = without_search(config, bool(validation))

    data = replace(data, deadline=clock.deadline)
    task, data = settle_class_order(config, data)
    if _splits_rows(config, data):
        data = with_copies(data)
    if earlier is None:
        schema, data = without_copied_levels(task.schema, data)
        task = replace(task, schema=schema)
        if config.reads_dates and not config.time_ordered:
            warn_of_unread_dates(inputs.X, schema, data)
        if config.reads_dates and task.name == "regression":
            warn_of_series(schema, data)
    unbiased, (task, data) = data, learn_position_bias(task, data, config.time_limit)
    validation_sets = [task.read_validation(given, unbiased) for given in validation]
    config = replace(config, task=task)
    if any(rows.offset is not None for rows in (data, *validation_sets)):
        refuse_offset_to_votes(objective_of(config).link, task.estimator)
    return config, data, validation_sets


def _splits_rows(config: Config, data: Dataset) -> bool:
    """Return whether some rows may be judged by others, in a hold-out or in target statistics."""
    searches = config.is_auto("n_estimators") or config.is_auto("steepness")
    calibrates = config.is_auto("scale_factor") and config.has_distribution
    calibrates |= isinstance(config.threshold, str) or config.summary == "always"
    derives = config.has_extras or config.target_statistics or config.earlier is not None
    has_statistics = (derives and data.table.levels.any()) or data.table.texts
    holds_out = searches or calibrates or config.early_stopping_rounds or config.effort == "best"
    return bool(holds_out or has_statistics or config.is_glass_box)
