import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.datasets import labels
from support.frames import mixed

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor

mlflow = pytest.importorskip("mlflow")
ours = importlib.import_module("anyboost.integrations.mlflow")

X, SIGNAL = mixed()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In a folder, as a database takes seconds to set up."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # to which MLflow adds a model's code
    with mlflow.start_run() as active:
        yield active.info.run_id


def test_a_model_comes_back_with_its_parameters_and_curves(run):
    y = np.array(["no", "yes"])[labels(SIGNAL)]
    model = AnyBoostClassifier(n_estimators=4, n_jobs=1).fit(X, y, X_val=X[:50], y_val=y[:50])
    uri = ours.log_model(model, input_example=X[:3]).model_uri
    for loaded in map(ours.load_model, (uri, f"runs:/{run}/model")):
        assert loaded.get_params() == model.get_params()
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(uri).predict(X), model.predict(X))
    assert not list(Path("runs").rglob("*.pkl")) and list(Path("runs").rglob("*.abm"))

    client = mlflow.MlflowClient()
    parameters, curve = (
        client.get_run(run).data.params,
        client.get_metric_history(run, "validation_log_loss"),
    )
    assert (parameters["n_estimators"], parameters["growth"]) == ("4", "symmetric")
    wanted = model.evals_result_["validation"]["log_loss"]
    assert [(point.step, point.value) for point in curve] == list(enumerate(wanted, 1))

    other = model.set_params(n_estimators=2).fit(X, y).model_
    served = mlflow.pyfunc.load_model(
        ours.log_model(other, "other", method="predict_proba").model_uri
    )
    np.testing.assert_array_equal(served.predict(X), other.predict_proba(X))


def answers(served, rows):
    """Yield what MLflow's server replies to the rows in each form of request, without a server."""
    from mlflow.pyfunc.scoring_server import invocations

    records = json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))
    columns = {name: [record[name] for record in records] for name in rows}
    split = {"columns": list(rows), "data": [list(record.values()) for record in records]}
    forms = {"dataframe_records": records, "dataframe_split": split, "instances": records}
    requests = [(json.dumps({key: data}), "application/json") for key, data in forms.items()]
    requests.append((json.dumps({"inputs": columns}), "application/json"))
    for body, kind in [*requests, (rows.to_csv(index=False), "text/csv")]:
        reply = invocations(body, kind, served, served.metadata.get_input_schema())
        yield json.loads(reply.response)["predictions"]
    yield served.predict(rows)


def assert_serves(model, rows, wanted, **options):
    served = mlflow.pyfunc.load_model(ours.log_model(model, **options).model_uri)
    assert served.metadata.signature.inputs and served.metadata.signature.outputs
    for answer in answers(served, rows):
        np.testing.assert_allclose(answer, wanted, rtol=1e-9)


def small(**params):
    return AnyBoostRegressor(n_estimators=30, n_jobs=1, **params)


def test_codes_keep_their_zeros_beside_columns_of_every_kind(run, rng):
    rows = X.assign(
        zip=rng.choice(np.array(["02134", "2134", "1.50", None]), len(X)),
        rooms=pd.array(rng.choice([1, 2, 3, None], len(X)), "Int64"),
        floor=rng.integers(9, size=len(X)),
        plan=pd.Categorical(rng.choice([10, 20], len(X))),
        shop=X["shop"].astype("category"),
        moment=X["day"].dt.tz_localize("UTC"),
    )
    y = SIGNAL + 9 * (rows["zip"] == "02134") + 3 * rows["rooms"].isna() + (rows["plan"] == 10)
    model = small().fit(rows, y)
    later = rows[:40].assign(extra="ignored").iloc[:, ::-1]
    assert_serves(model, later, model.predict(later))


def test_columns_of_only_words_are_served(run):
    model, rows = small().fit(X[["shop"]], SIGNAL), X[["shop"]][:5]
    assert_serves(model, rows, model.predict(rows))


def test_an_array_is_served_in_any_type_and_only_whole(run, rng):
    rows = rng.normal(size=(200, 2))
    model = small().fit(rows, rows.sum(axis=1))
    served = mlflow.pyfunc.load_model(ours.log_model(model).model_uri)
    np.testing.assert_array_equal(
        served.predict(rows.astype("f4")), model.predict(rows.astype("f4"))
    )
    with pytest.raises(ValueError, match="4 features"):
        served.predict(np.hstack([rows, rows]))
    assert ours.log_model(model, input_example=rows[:1]).signature.inputs.inputs[0].shape == (-1, 2)


def test_an_imported_model_is_served_under_its_names_with_spaces(run):
    rows = pd.DataFrame({"net pay": X["size"], "on_sale now": X["sale"]})
    peer = pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1)
    model = anyboost.from_lightgbm(peer.fit(rows, SIGNAL))
    assert_serves(model, rows[:9], peer.predict(rows[:9]), input_example=rows[:1])


def test_an_offset_is_served_from_its_column(run, rng):
    rows = X[["size"]].assign(exposure=rng.uniform(1, 3, len(X)))
    model = small(loss="poisson").fit(
        rows, rng.poisson(np.exp(rows["exposure"])), offset="exposure"
    )
    with pytest.raises(ValueError, match="offset='log_exposure'"):
        ours.log_model(model)
    assert_serves(model, rows[:9], model.predict(rows[:9], offset="exposure"), offset="exposure")


def test_an_exposure_is_served_from_its_column(run, rng):
    rows = X[["size"]].assign(years=rng.uniform(1, 3, len(X)))
    model = small().fit(rows, rng.poisson(rows["years"]), exposure="years")
    with pytest.raises(ValueError, match="exposure='years'"):
        ours.log_model(model)
    assert_serves(model, rows[:9], model.predict(rows[:9], exposure="years"), exposure="years")


def test_a_logged_model_brings_the_package_and_no_rows(run):
    uri = ours.log_model(small().fit(X, SIGNAL), extra_pip_requirements=["six"]).model_uri
    folder = Path(mlflow.artifacts.download_artifacts(uri))
    for name in "requirements.txt", "conda.yaml":
        text = (folder / name).read_text()
        assert "anyboost" not in text and f"numpy=={np.__version__}" in text and "six" in text
        assert "mlflow==" not in text
    assert not list(folder.glob("*example*"))
    code = (
        "import sys, mlflow; mlflow.pyfunc.load_model(sys.argv[1]);"
        "assert sys.modules['anyboost'].__file__.startswith(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)


def test_a_metrics_name_is_made_fit_for_mlflow(run):
    rows = {"X": X, "y": labels(SIGNAL, 3), "qid": np.arange(len(X)) // 10}
    model = AnyBoostRanker(n_estimators=2, eval_metric="ndcg@5").fit(**rows, eval_set=[rows])
    with pytest.raises(ValueError, match="needs a classifier"):
        ours.log_model(model, method="predict_proba")
    ours.log_model(model)
    assert list(mlflow.get_run(run).data.metrics) == ["validation_ndcg_5"]
