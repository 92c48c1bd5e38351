"""What LightGBM, XGBoost, CatBoost and scikit-learn call our parameters."""

_THEIRS = {
    "loss": "objective loss_function application",
    "learner": "estimator base_estimator booster boosting_type",
    "variant": "algorithm",
    "init": "base_score boost_from_average",
    "n_estimators": "iterations max_iter num_iterations num_boost_round num_round num_trees "
    "num_iteration num_rounds num_tree n_iter nrounds",
    "learning_rate": "eta shrinkage_rate",
    "growth": "grow_policy",
    "max_leaves": "num_leaves max_leaf_nodes",
    "max_depth": "depth",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_child_weight min_data",
    "min_split_gain": "gamma min_split_loss min_gain_to_split min_impurity_decrease ccp_alpha",
    "reg_lambda": "lambda lambda_l2 l2_leaf_reg l2_regularization",
    "reg_alpha": "lambda_l1 l1_regularization",
    "max_bins": "max_bin border_count",
    "subsample": "bagging_fraction bagging sub_row",
    "colsample": "colsample_bytree colsample_bylevel colsample_bynode feature_fraction "
    "max_features rsm sub_feature",
    "split_noise": "random_strength extra_trees",
    "categorical_features": "cat_features categorical_feature enable_categorical",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "quantile": "alpha quantile_alpha",
    "truncation": "lambdarank_truncation_level lambdarank_num_pair_per_sample",
    "normalize": "lambdarank_norm lambdarank_normalization",
    "gain": "label_gain ndcg_exp_gain",
    "class_weight": "class_weights auto_class_weights scale_pos_weight is_unbalance",
    "eval_metric": "metric scoring eval_at",
    "early_stopping_rounds": "n_iter_no_change early_stopping_round early_stopping od_wait",
    "validation_fraction": "eval_fraction",
    "time_ordered": "has_time",
    "checkpoint": "snapshot_file save_snapshot",
    "n_jobs": "num_threads nthread thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity silent logging_level",
}

PEER_SPELLINGS = {theirs: ours for ours, names in _THEIRS.items() for theirs in names.split()}
