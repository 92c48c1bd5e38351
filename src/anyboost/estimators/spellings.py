"""Hints for the parameters of LightGBM, XGBoost, CatBoost and scikit-learn, and for typos."""

import difflib
from collections.abc import Collection, Iterable

# Our parameter, and the peers' names for it.
_EQUIVALENTS = {
    "loss": "objective objective_type loss_function application app",
    "learner": "estimator base_estimator booster",
    "variant": "algorithm",
    "step": "leaf_estimation_method",
    "init": "boost_from_average",
    "n_estimators": "iterations max_iter n_iter nrounds num_boost_round num_iteration "
    "num_iterations num_round num_rounds num_tree num_trees",
    "learning_rate": "eta shrinkage_rate",
    "growth": "grow_policy",
    "max_leaves": "num_leaves num_leaf max_leaf max_leaf_nodes",
    "max_depth": "depth",
    "min_samples_leaf": "min_child_samples min_data min_data_in_leaf min_data_per_leaf",
    "min_split_gain": "gamma min_split_loss min_gain_to_split",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "reg_alpha": "lambda_l1 l1_regularization",
    "max_bins": "max_bin border_count",
    "subsample": "bagging_fraction bagging sub_row",
    "colsample": "colsample_bytree feature_fraction sub_feature",
    "vector_leaves": "multi_strategy",
    "linear_leaves": "linear_tree linear_trees",
    "categorical_features": "cat_features cat_feature cat_column categorical_feature "
    "categorical_column feature_types",
    "target_statistics": "simple_ctr",
    "monotone_constraints": "monotonic_cst monotone_constraint mc",
    "interaction_constraints": "interaction_cst",
    "quantile": "quantile_alpha",
    "truncation": "lambdarank_truncation_level lambdarank_num_pair_per_sample",
    "normalize": "lambdarank_norm lambdarank_normalization",
    "gain": "ndcg_exp_gain",
    "class_weight": "class_weights auto_class_weights scale_pos_weight is_unbalance unbalance "
    "unbalanced_sets",
    "eval_metric": "metric metrics metric_types scoring custom_metric custom_loss",
    "early_stopping_rounds": "n_iter_no_change early_stopping early_stopping_round od_wait",
    "validation_fraction": "eval_fraction",
    "time_ordered": "has_time",
    "checkpoint": "snapshot_file save_snapshot",
    "callbacks": "callback",
    "n_jobs": "num_threads num_thread nthread nthreads thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent logging_level",
}
# Our nearest parameter, how it differs, and the peers' names.
_NEAREST = {
    ("min_samples_leaf", "counts a leaf's rows"): "min_child_weight min_hessian min_sum_hessian "
    "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_samples_split min_weight_fraction_leaf",
    ("min_split_gain", "is a fall in the summed loss"): "min_impurity_decrease ccp_alpha",
    ("colsample", "is a share of the columns for a whole tree"): "colsample_bylevel "
    "colsample_bynode feature_fraction_bynode sub_feature_bynode max_features rsm",
    ("subsample", "draws rows uniformly, in every round"): "bagging_freq subsample_freq "
    "bootstrap_type bagging_temperature sampling_method data_sample_strategy",
    ("split_noise", "lowers gains at random"): "random_strength extra_trees extra_tree",
    ("column_pairs", "counts the pairs to combine"): "max_ctr_complexity combinations_ctr",
    ("init", "is 'auto' or 'zero'; any other start is an offset"): "base_score",
    ("gain", "is 'exponential' or 'linear'"): "label_gain",
}
# What to do instead, where we have no such parameter.
_INSTEAD = {
    "leave it out, as there is no DART, GOSS, random forest or ordered boosting": "boosting_type "
    "boosting boost",
    "leave it out, as training runs on the CPU": "device device_type devices task_type tree_method",
    "leave it out, as y gives the classes": "num_class num_classes classes_count class_names",
    "leave it out, as text and categorical types are read as categories": "enable_categorical",
    "leave it out, as constraints are enforced in one way": "monotone_constraints_method",
    "mark missing values as NaN or None": "missing nan_mode use_missing zero_as_missing",
    "call importances(kind) on the fitted model": "importance_type",
    "put the cut-off in eval_metric, as in 'ndcg@5'": "eval_at ndcg_at ndcg_eval_at map_at "
    "map_eval_at",
    "pass loss=anyboost.losses.Tweedie(power)": "tweedie_variance_power",
    "pass loss=anyboost.losses.Huber(delta)": "huber_slope",
    "by its meaning, use 'quantile' (a level), 'reg_alpha' (an L1 penalty) or "
    "loss=anyboost.losses.Huber(...)": "alpha",
}
_TYPO = 0.85  # the least likeness of two spellings; below it, peers' names resemble the wrong ones


def equivalent(name: str) -> str:
    """Our name for a peer's parameter. Any other name comes back as it is."""
    return next((ours for ours, names in _EQUIVALENTS.items() if name in names.split()), name)


def hint(name: str, known: Collection[str]) -> str | None:
    """What to do about `name`, given the parameters that there are; None if nothing is like it."""
    if (ours := equivalent(name)) in _EQUIVALENTS:
        return f"use {ours!r}" if ours in known else None
    for (ours, difference), names in _NEAREST.items():
        if name in names.split() and ours in known:
            return f"there is no exact equivalent; the nearest is {ours!r}, which {difference}"
    for advice, names in _INSTEAD.items():
        if name in names.split():
            return f"there is no equivalent; {advice}"
    close = difflib.get_close_matches(name, known, 1, _TYPO)
    return f"use {close[0]!r}" if close else None


def check_names(names: Iterable[str], known: Collection[str], owner: type, error: type) -> None:
    """Raise `error` for the first of `names` that the estimator `owner` does not have."""
    for name in names:
        if name.partition("__")[0] not in known:
            listed = ", ".join(sorted(known))
            advice = hint(name, known) or f"there is no equivalent among its parameters, {listed}"
            raise error(f"{owner.__name__} has no parameter {name!r}: {advice}")
