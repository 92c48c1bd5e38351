"""Free text through the estimators: what is recognised, what is learned, and what still works."""

import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor
from support.shards import contents, fit_on_shards
from support.texts import AWKWARD, VOCABULARIES, reviews

import anyboost
from anyboost import AnyBoostClassifier, AnyBoostRanker, AnyBoostRegressor
from anyboost.features.text import model as text_model

pytestmark = pytest.mark.filterwarnings("ignore:column .* (like an id|looks like)")

X, Y = reviews(600)
NEW, NEW_Y = reviews(300, seed=1)
ODD = pd.DataFrame({"x": 0.0, "review": [*AWKWARD, None]})


def error(model, X=NEW, y=NEW_Y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    return AnyBoostRegressor(n_estimators=60).fit(X, Y)


def test_words_are_recognised_and_ids_codes_and_categories_are_not():
    rng, rows = np.random.default_rng(0), 1000

    def made(form, *choices):
        return [form.format(*map(rng.choice, choices)) for _ in range(rows)]

    def letters(size):
        return ["".join(rng.choice(list("ABCDEFGHKLMNPRSTUW"), size)) for _ in range(300)]

    numbers = np.arange(1, 9000)
    names = ["Oak", "Mill", "Park", "King", "Station", "Church", "Green", "North"]
    jobs = ["nurse", "teacher", "driver", "analyst", "engineer", "manager", "clerk", "chef"]
    text = {
        "review": reviews(rows)[0]["review"],
        "address": made("{} {} {}", numbers, names, ["St", "Road"]),
        "job": made("{} {} {}", names, ["senior", "junior", "", "lead", "head", "chief"], jobs),
        "product": pd.Categorical(made("{}-{} {}GB", names, jobs, numbers)),
        "seldom": np.where(rng.random(rows) < 0.1, reviews(rows)[0]["review"], "none"),
    }
    others = {
        "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(rows)],
        "hash": [rng.bytes(20).hex() for _ in range(rows)],
        "order": made("Order no. {}", numbers),
        "key": made("customer_{}", numbers),
        "token": made("{}{}", letters(4), letters(4)),
        "postcode": made("{}{} {}{}", letters(2), range(30), range(9), letters(2)),
        "plate": made("{} {}", letters(3), numbers),
        "few": made("{} {}", names, jobs),
    }
    fitted = AnyBoostRegressor(n_estimators=1).fit(pd.DataFrame(text | others), rng.random(rows))
    assert fitted.chosen_params_["text_features"] == list(text)


@pytest.mark.parametrize("language", VOCABULARIES)
def test_words_are_learned_in_any_script(language):
    fitted = AnyBoostRegressor(n_estimators=60).fit(*reviews(600, language))
    assert error(fitted, *reviews(300, language, seed=1)) < 0.5  # x alone leaves 1.6


def test_the_parameter_chooses_the_columns():
    def fit(**params):
        return AnyBoostRegressor(n_estimators=40, **params).fit(X, Y)

    for off in {"text_features": False}, {"growth": "leafwise"}, {"categorical_features": [1]}:
        assert error(fit(**off)) > 1.4
    assert error(fit(growth="leafwise", text_features=["review"])) < 0.6
    with pytest.raises(ValueError, match="text_features names 'x', which holds numbers"):
        fit(text_features=["x"])
    with pytest.raises(ValueError, match="text_features names the column 'title'"):
        fit(text_features=["title"])


def test_text_that_says_nothing_does_not_leak_its_targets():
    noise = np.random.default_rng(5).normal(size=len(X))
    fitted = AnyBoostRegressor(n_estimators=60).fit(X, X["x"] + noise)
    assert fitted.feature_importances_[1] < 0.25
    assert error(fitted, NEW, NEW["x"]) < 0.4


def test_copies_of_a_row_do_not_vouch_for_each_other():
    noise = np.random.default_rng(5).normal(size=len(X))
    rows = np.arange(len(X)).repeat(3)
    fitted = AnyBoostRegressor().fit(X.iloc[rows], (X["x"].to_numpy() + noise)[rows])
    assert fitted.validation_scores_["model"] > 0.85


@pytest.mark.parametrize("name", ["AnyBoost", "AdaBoost", "ArcX4", "DoomII", "LogitBoost"])
def test_every_classifier_reads_words(name):
    classes = [-1, 1] if name != "DoomII" else [1]
    fitted = getattr(anyboost, f"{name}Classifier")(n_estimators=15)
    fitted.fit(X, np.digitize(Y - X["x"], classes))
    assert fitted.score(NEW, np.digitize(NEW_Y - NEW["x"], classes)) > 0.95


@pytest.mark.parametrize("learner", ["linear", "spline", DecisionTreeRegressor(max_depth=3)])
def test_other_learners_read_the_words_of_listed_columns(learner):
    assert (
        error(AnyBoostRegressor(learner=learner, n_estimators=100, text_features=[1]).fit(X, Y))
        < 0.7
    )


def test_a_ranker_reads_words():
    grades = np.round((Y - X["x"]) / 2 + 1)
    ranker = AnyBoostRanker(n_estimators=20).fit(X, grades, qid=np.arange(len(X)) // 10)
    assert np.corrcoef(ranker.predict(NEW), NEW_Y - NEW["x"])[0, 1] > 0.8


def test_rows_files_and_pickles_give_the_bits_of_a_batch(model, tmp_path):
    rows = pd.concat([NEW[:20], ODD])
    wanted = model.predict(rows).tolist()
    assert [model.predict_row(row) for row in rows.to_dict("records")] == wanted
    assert [model.predict_row(row) for row in rows.to_numpy().tolist()] == wanted
    model.save(tmp_path / "model.abm")
    for opened in anyboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        assert opened.predict(rows).tolist() == wanted
    assert model.predict(rows[:0]).shape == (0,)


def test_chosen_params_give_the_same_model():
    first = AnyBoostRegressor(learning_rate=0.3).fit(X, Y)
    again = clone(first).set_params(**first.chosen_params_).fit(X, Y)
    assert np.array_equal(again.predict(NEW), first.predict(NEW))


def test_shards_and_threads_give_the_same_model():
    rows, weights = np.arange(900) % 600, np.random.default_rng(0).random(900) + 0.1
    arguments = {"X": X.iloc[rows], "y": np.digitize(Y, [-1, 1])[rows], "sample_weight": weights}
    estimator = AnyBoostClassifier(n_estimators=5, n_jobs=1)
    wanted = contents(clone(estimator).fit(**arguments))
    assert "features0/0_weights" in wanted
    for shard in fit_on_shards(estimator, lambda count: np.arange(count) % 7 % 2, **arguments):
        assert contents(shard) == wanted


def test_a_warm_start_on_the_same_rows_is_one_longer_fit(model):
    resumed = AnyBoostRegressor(n_estimators=25).fit(X, Y)
    resumed.set_params(warm_start=True, n_estimators=60).fit(X, Y)
    assert np.array_equal(resumed.predict(NEW), model.predict(NEW))


def test_a_warm_start_on_more_rows_does_not_trust_scores_of_rows_already_learned():
    rng = np.random.default_rng(0)
    rows, y = reviews(1100)
    rows["review"] += [" " + "".join(rng.choice(list("abcdefgh"), 40)) for _ in y]
    y = y + rng.normal(size=len(y)) * 1.5
    resumed = AnyBoostRegressor(n_estimators=2, warm_start=True).fit(rows[:600], y[:600])
    resumed.set_params(n_estimators=40).fit(rows[:700], y[:700])
    fresh = AnyBoostRegressor(n_estimators=40).fit(rows[:700], y[:700])
    assert error(resumed, rows[700:], y[700:]) < 1.03 * error(fresh, rows[700:], y[700:])


def test_a_checkpoint_belongs_to_its_texts(model, tmp_path, monkeypatch):
    def stop(progress):
        if progress.round == 30:
            raise KeyboardInterrupt

    monkeypatch.setattr("anyboost.training.checkpoint.Checkpoint.is_due", lambda _: True)
    fitted = AnyBoostRegressor(n_estimators=60, checkpoint=tmp_path / "run", callbacks=[stop])
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(X, Y)
    with pytest.raises(ValueError, match="not from a fit with this data"):
        fitted.fit(X.assign(review=X["review"] + "!"), Y)
    fitted.set_params(callbacks=None).fit(X, Y)
    assert np.array_equal(fitted.predict(NEW), model.predict(NEW))


def test_explanations_are_of_the_users_columns(model):
    values = model.shap_values(NEW)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(NEW), atol=1e-9)
    assert np.corrcoef(values[:, 1], NEW_Y - NEW["x"])[0, 1] > 0.95
    assert model.feature_importances_[1] > 0.6
    assert "text_score(review) <= " in model.tree_text(0)
    texts, averages = model.partial_dependence(NEW, "review", points=3)
    wanted = [model.predict(NEW.assign(review=text)).mean() for text in texts]
    assert len(texts) == 3
    np.testing.assert_allclose(averages, wanted)


def test_constraints_bind_what_is_derived_from_a_column():
    apart = AnyBoostRegressor(n_estimators=30, interaction_constraints=[["x"], ["review"]])
    apart.fit(X, Y * X["x"] + Y)
    assert np.ptp(apart.predict(NEW.assign(x=1.0)) - apart.predict(NEW.assign(x=-1.0))) < 1e-9


def test_a_search_over_dates_fits_each_set_of_rows_once(monkeypatch):
    sizes, fit = [], text_model._fit
    monkeypatch.setattr(
        text_model, "_fit", lambda data, *rest: sizes.append(data.keys.sum()) or fit(data, *rest)
    )
    days = pd.date_range("2022", periods=900)
    fitted = AnyBoostRegressor(learning_rate=0.3).fit(X.assign(day=days[:600]), Y)
    assert len(sizes) == len(set(sizes)) > 1
    assert error(fitted, NEW.assign(day=days[600:])) < 0.6


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("features0/0_buckets", lambda array: array + 2**20),
        ("features0/0_weights", lambda array: array[:-1]),
        ("features0/0_scales", lambda array: array[:-1]),
        ("features0/sources", lambda array: array - 1),
    ],
)
def test_a_damaged_model_is_refused(model, name, change):
    state = model.model_.__getstate__()
    state["arrays"][name] = change(state["arrays"][name])
    with pytest.raises(ValueError, match=r"text|n-grams"):
        object.__new__(anyboost.Model).__setstate__(state)


def misspelt(word, rng):
    for place in rng.integers(len(word), size=2):
        word = word[:place] + rng.choice([*"aeiourst", ""]) + word[place + 1 :]
    return word


NAMES = ["Manchester", "Birmingham", "Edinburgh", "Southampton", "Nottingham", "Aberdeen"]
FORMS = {
    "reference": lambda kind, rng: f"{NAMES[kind].upper()}*{rng.integers(9000)}",
    "joined": lambda kind, rng: f"{NAMES[kind][:2].upper()}{rng.integers(90_000)}",
    "inner": lambda kind, rng: f"{rng.integers(9000)}{NAMES[kind][:2].upper()}{rng.integers(90)}",
    "one length": lambda kind, rng: "".join(
        rng.choice([*"aeiourst"]) if rng.random() < 0.1 else letter for letter in NAMES[kind][:8]
    ),
    "misspelt": lambda kind, rng: misspelt(NAMES[kind], rng),
    "codes": lambda kind, rng: "|".join(
        rng.permutation([kind, *rng.integers(10, 90, 3)]).astype(str)
    ),
    "thousands": lambda kind, rng: ",".join(
        map(str, 100 + rng.permutation([kind, *rng.choice(80, 2) + 9]))
    ),
    "suffix": lambda kind, rng: f"{rng.integers(9000)} {NAMES[kind][:4].upper()}",
    "faces": lambda kind, rng: f"parcel {rng.integers(900)} came " + [":)", ":("][kind % 2],
    "signs": lambda kind, rng: f"room {rng.integers(900)} at " + ["5", "-5"][kind % 2],
    "tones": lambda kind, rng: f"nhà {rng.integers(900)} " + ["bán", "bàn"][kind % 2],
}


@pytest.mark.filterwarnings("ignore:column .cell.")
@pytest.mark.parametrize("form", FORMS)
def test_what_is_no_phrase_is_learned_by_its_parts(form):
    rng = np.random.default_rng(0)
    kinds = rng.integers(6, size=900)
    cells = pd.DataFrame({"cell": [FORMS[form](kind, rng) for kind in kinds]})
    fitted = AnyBoostClassifier(n_estimators=20).fit(cells[:600], kinds[:600] % 2)
    assert fitted.score(cells[600:], kinds[600:] % 2) > 0.95


def test_rows_of_any_length_are_predicted_alone_as_in_a_batch():
    model = AnyBoostRegressor(n_estimators=10).fit(X, Y)
    long = " ".join([*X["review"], *(uuid.UUID(int=7**n % 2**128).hex for n in range(50, 500))])
    rows = pd.DataFrame({"x": 0.0, "review": [NEW["review"][0], long, "", NEW["review"][1]]})
    alone = [model.predict_row(row) for row in rows.to_dict("records")]
    np.testing.assert_allclose(alone, model.predict(rows), rtol=1e-12)
