"""Saving and loading, and what damage to a file does."""

import copy
import datetime
import enum
import hashlib
import json
import os
import struct
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support.awkward import MODELS, shop
from support.datasets import GROWTHS, LOSSES, labels, target_for
from support.paths import ROOT
from support.textbook import booster, classifier, raw, regressor

import anyboost
from anyboost.callbacks import TimeLimit
from anyboost.losses import Huber
from anyboost.losses.links import LINKS

FRAME, SIGNAL = shop()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.abm"


def reloaded(model, path):
    model.save(path)
    return anyboost.load(path)


def take_apart(content):
    """The document and the arrays, read as docs/format.md says."""
    magic, version, text_size, size = struct.unpack_from("<8sIQQ", content)
    body = zlib.decompress(content[28:-32])
    assert (magic, version, size) == (b"ANYBOOST", 5, len(body))
    assert hashlib.sha256(content[:-32]).digest() == content[-32:]
    document, arrays, place = json.loads(body[:text_size]), {}, text_size
    for name, dtype, shape in document["arrays"]:
        arrays[name] = np.frombuffer(body, dtype, np.prod(shape), place).reshape(shape).copy()
        place += arrays[name].nbytes
    return document, arrays


def sealed(content):
    return content + hashlib.sha256(content).digest()


def put_together(document, arrays):
    text = json.dumps(document).encode()
    body = text + b"".join(array.tobytes() for array in arrays.values())
    return sealed(struct.pack("<8sIQQ", b"ANYBOOST", 5, len(text), len(body)) + zlib.compress(body))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same(name, path):
    model = MODELS[name][0]().fit(FRAME, MODELS[name][1](SIGNAL))
    loaded, content = reloaded(model, path), path.read_bytes()
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert np.array_equal(raw(loaded, FRAME), raw(model, FRAME))
    for attribute in [name for name in vars(model) if name.endswith("_")]:
        np.testing.assert_equal(getattr(loaded, attribute), getattr(model, attribute))
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(("loss", "growth"), [*zip(LOSSES, GROWTHS * 3, strict=True)])
def test_a_loaded_model_can_be_trained_further(loss, growth, path):
    y, model = target_for(loss, SIGNAL), booster(loss, growth=growth, warm_start=True)
    loaded = reloaded(model.fit(FRAME, y), path)
    found = [raw(one.set_params(n_estimators=13).fit(FRAME, y), FRAME) for one in (model, loaded)]
    assert np.array_equal(*found)


@pytest.mark.parametrize(
    "names",
    [
        np.array([False, True]),
        np.array([3, 2**64 - 1], "u8"),
        np.array([b"a", b"\xff"]),
        np.array(["a\n", "\U0001f642"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([1, "a"], object),
        np.array([Decimal(1), Decimal("1.5")]),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array([datetime.timedelta(1), datetime.timedelta(2, 0, 1)]),
        np.array(pd.date_range("2020", periods=2, tz="UTC")),
    ],
    ids=lambda names: type(names[0]).__name__,
)
def test_labels_come_back_from_a_file(names, path):
    model = classifier().fit(FRAME, names[labels(SIGNAL)])
    found = reloaded(model, path).predict(FRAME)
    assert found.dtype == names.dtype
    assert np.array_equal(found, model.predict(FRAME))


def test_labels_that_are_code_point_to_pickle(path):
    names = np.array(list(enum.Enum("Answer", "no yes")))
    with pytest.raises(TypeError, match=r"Answer.*pickle"):
        classifier().fit(FRAME, names[labels(SIGNAL)]).save(path)
    assert not path.exists()


def test_parameters_are_saved_unless_they_are_code(path):
    params = {"loss": Huber(2.0), "callbacks": [TimeLimit(99)], "categorical_features": {"stock"}}
    model = regressor(**params, monotone_constraints={"price": 1}).fit(FRAME, SIGNAL)
    assert reloaded(model, path).get_params() == model.get_params()
    loaded = reloaded(model.set_params(callbacks=[lambda progress: None]), path)
    assert np.array_equal(loaded.predict(FRAME), model.predict(FRAME))
    with pytest.raises(ValueError, match="callbacks was code"):
        loaded.fit(FRAME, SIGNAL)


def test_a_full_disk_leaves_the_old_file_whole(path):
    resource = pytest.importorskip("resource")
    regressor(n_estimators=1).fit(FRAME, SIGNAL).save(path)
    old, model = path.read_bytes(), regressor().fit(FRAME, SIGNAL)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (path.read_bytes(), os.listdir(path.parent)) == (old, [path.name])


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and links")
def test_saving_keeps_a_link_and_the_permissions(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    regressor().fit(FRAME, SIGNAL).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert anyboost.load(path).n_estimators_ == 10


def test_a_cut_or_an_altered_byte_is_noticed_anywhere(path):
    regressor(n_estimators=1, max_leaves=2).fit(FRAME[["price"]], SIGNAL).save(path)
    content = path.read_bytes()
    for place in *range(30), *range(30, len(content), 13), len(content) - 1:
        byte = content[place]
        for damaged in content[:place], content[:place] + bytes([byte ^ 4]) + content[place + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.abm .*(damaged|empty)"):
                anyboost.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    regressor().fit(FRAME, SIGNAL).save(path)
    content = path.read_bytes()
    path.write_bytes(sealed(content[:8] + struct.pack("<I", 99) + content[12:-32]))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        anyboost.load(path)


def refused_or_usable(content, path):
    """Whether the file is refused. If it is not, the model must work."""
    path.write_bytes(content)
    try:
        model = anyboost.load(path)
    except ValueError as error:
        assert path.name in str(error)
        return True
    try:
        scores = raw(model, FRAME)
    except ValueError as error:  # a column may have a new name or kind
        assert "column" in str(error) or "features" in str(error)
        return False
    assert len(scores) == len(model.predict(FRAME)) == len(FRAME)
    # Many rows and few rows take different kernels, which agree on any sound forest.
    np.testing.assert_array_equal(raw(model, FRAME[:3]), scores[:3])
    assert len(model.importances()) == model.n_features_in_
    return False


def victims():
    yield classifier(growth="symmetric", n_estimators=2).fit(FRAME, labels(SIGNAL, 3))
    yield regressor(n_estimators=2).fit(FRAME, SIGNAL)
    yield anyboost.AnyBoostRegressor(n_estimators=2, n_jobs=1).fit(FRAME, SIGNAL)
    yield anyboost.AnyBoostRegressor(n_estimators=2, learner="spline").fit(FRAME, SIGNAL)
    yield anyboost.AnyBoostRegressor(n_estimators=1, learner="network").fit(FRAME, SIGNAL)


def test_every_part_of_a_file_is_documented(path):
    page = (ROOT / "docs" / "format.md").read_text("utf-8")
    names = {*LINKS}
    for model in victims():
        model.save(path)
        document, arrays = take_apart(path.read_bytes())
        names |= {*document, *document["schema"], *document["ensemble"]}
        names |= {*document["ensemble"]["stages"][0], *(name.split("/")[-1] for name in arrays)}
    assert [name for name in names if f"`{name}`" not in page] == []


def documented_score(document, arrays, row):
    """One row of a regressor of trees, by docs/format.md alone."""
    values, codes = [], []
    for name, kind, levels, origin, *_ in document["schema"]["columns"]:
        value = row[name]
        if pd.isna(value):
            value = np.nan
        elif kind == "category":
            value = levels.index(value) if value in levels else len(levels)
        elif kind in ("datetime", "duration"):
            value = value.timestamp() if kind == "datetime" else value.total_seconds()
        values.append(value - origin)
        codes.append(len(levels) + 1)
    (entry,), stage = document["ensemble"]["stages"], folder(arrays, "stage0/")
    derived = [values[column] for column in stage.get("kept_columns", range(len(values)))]
    for number in entry["features"]:
        assert document["ensemble"]["features"][number] == "lookup"
        lookups = folder(arrays, f"features{number}/")
        for lookup, pair in enumerate(lookups["sources"]):
            key, (start, stop) = 0, lookups["starts"][lookup : lookup + 2]
            for column in pair[pair >= 0]:
                key = key * (codes[column] + 1) + np.nan_to_num(values[column], nan=codes[column])
            places = [p + 1 for p in range(start, stop) if lookups["keys"][p] == key]
            derived += [*lookups["values"][lookup + (places or [start])[0]]]
    score, first = arrays["base"][0], 0
    for tree, count in enumerate(stage["splits_in_tree"]):
        leaf = 0
        for split in range(first, first + count):
            value, table = derived[stage["column"][split]], stage["table"][split]
            moves = value > stage["threshold"][split]
            if np.isnan(value):
                moves = not stage["missing_left"][split]
            elif table >= 0:
                moves = stage["tables"][table + int(value) // 8] >> int(value) % 8 & 1
            leaf = split - first + 1 if moves and leaf == stage["leaf"][split] else leaf
        score, first = score + stage["values"][first + tree + leaf, 0], first + count
    return score / stage["divisors"][-1]


def folder(arrays, prefix):
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


@pytest.mark.parametrize("growth", ["auto", "leafwise"])
def test_the_documentation_is_enough_to_predict(growth, path):
    X = FRAME.assign(stock=FRAME["stock"].astype("string"))
    model = anyboost.AnyBoostRegressor(n_estimators=8, growth=growth, date_features=False).fit(
        X, SIGNAL
    )
    model.save(path)
    parts, new = take_apart(path.read_bytes()), X[:40].replace("Oslo", "unseen")
    found = [documented_score(*parts, row) for row in new.to_dict("records")]
    np.testing.assert_allclose(found, model.predict(new))


@pytest.mark.filterwarnings("ignore")
def test_bad_arrays_under_a_valid_checksum(path, rng):
    refusals = []
    for model in victims():
        model.save(path)
        document, arrays = take_apart(path.read_bytes())
        for name, array in arrays.items():
            odd = (
                [np.nan, np.inf, -1.0] if array.dtype.kind == "f" else [-2, -1, 0, 1, 7, 2**31 - 1]
            )
            changes = [array[:-1], array[::-1], array[None], array.astype("<f4"), array[:0]]
            for value in odd if array.size else []:
                changes.append(changed := array.copy())
                changed.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
            for changed in changes:
                own = arrays | {name: changed}
                listed = [[key, value.dtype.str, value.shape] for key, value in own.items()]
                refusals.append(
                    refused_or_usable(put_together(document | {"arrays": listed}, own), path)
                )
    assert 0.4 < np.mean(refusals) < 1


def places_in(node):
    """The way to every value in a JSON document."""
    keys = node if isinstance(node, dict) else range(len(node) if isinstance(node, list) else 0)
    for key in keys:
        yield (key,)
        yield from ((key, *rest) for rest in places_in(node[key]))


ODD_VALUES = [
    None, True, -1, 0, 2**70, 0.5, "", "load", "category", "(,)i4", "|O", [], [[]], {},
    {"array": ["<f8", [0], []]}, {"record": ["eval", "1"]}, {"float": "nan"},
]  # fmt: skip


@pytest.mark.filterwarnings("ignore")
def test_a_bad_document_under_a_valid_checksum(path, rng):
    refusals = []
    for model in [*victims()][::2]:
        model.save(path)
        document, arrays = take_apart(path.read_bytes())
        for *way, last in places_in(document):
            node = changed = copy.deepcopy(document)
            for key in way:
                node = node[key]
            node[last] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            if rng.random() < 0.15:
                del node[last]
            refusals.append(refused_or_usable(put_together(changed, arrays), path))
    assert 0.4 < np.mean(refusals) < 1


def test_a_header_that_lies_about_sizes_is_refused(path):
    for text_size, size in (2, 2**62), (2, 2**32), (9, 2), (0, 0), (2, 2):
        head = struct.pack("<8sIQQ", b"ANYBOOST", 1, text_size, size)
        assert refused_or_usable(sealed(head + zlib.compress(b"{}" + bytes(10**6))), path)
    text = b"[" * 10**5
    head = struct.pack("<8sIQQ", b"ANYBOOST", 1, len(text), len(text))
    assert refused_or_usable(sealed(head + zlib.compress(text)), path)
