"""Files that skl2onnx and onnxmltools write, against ONNX Runtime."""

import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
import skl2onnx
import xgboost
from one_node import assert_same_results
from onnxmltools.convert.common import data_types as tool_types
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import (
    compose,
    datasets,
    ensemble,
    impute,
    linear_model,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

import supple
import supple.onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X, CLASSES = datasets.make_classification(150, 8, n_informative=5, n_classes=4, random_state=0)
X = X.astype(np.float32)
GAPPY = np.where(RANDOM.random(X.shape) < 0.15, np.nan, X)
NAMES = np.array(["pear", "apple", "çilek", ""])[CLASSES]
TWO = np.where(CLASSES > 1, 5, 3)
AMOUNTS = X[:, 0] * 2 + X[:, 1] ** 2


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def assert_runs_as_in_runtime(path, feed, program=None):
    program = program or supple.load(path)
    session = onnxruntime.InferenceSession(path)
    for count in (1, 13, len(X)):
        rows = {name: array[:count] for name, array in feed.items()}
        assert_same_results(program(**rows), session.run(None, rows), atol=5e-5)


def scaled(model):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model)


SKLEARN = {
    "logistic": (scaled(linear_model.LogisticRegression()), X, CLASSES),
    "logistic, two classes": (linear_model.LogisticRegression(), X, TWO),
    "logistic, f64": (linear_model.LogisticRegression(), X.astype(float), NAMES),
    "linear SVC": (svm.LinearSVC(), X, NAMES),
    "ridge, two targets": (linear_model.Ridge(), X, np.c_[AMOUNTS, CLASSES]),
    "MLP": (neural_network.MLPClassifier(8, max_iter=5, random_state=0), X, NAMES),
    "SVC": (svm.SVC(), X, NAMES),
    "SVC, narrow kernel": (svm.SVC(gamma=2), X * 30 + 1000, CLASSES),
    "SVC, two classes": (svm.SVC(kernel="sigmoid"), X, TWO),
    "SVC, probabilities": (svm.SVC(kernel="poly", probability=True, random_state=0), X, CLASSES),
    "SVR": (svm.SVR(), X, AMOUNTS),
    "one-class SVM": (svm.OneClassSVM(tol=0.1), X, None),
    "tree, integers": (tree.DecisionTreeClassifier(), (X * 3).astype(np.int64), CLASSES),
    "forest, gaps": (ensemble.RandomForestClassifier(11, random_state=0), GAPPY, NAMES),
    "forest, two classes": (ensemble.ExtraTreesClassifier(9, random_state=0), X, TWO),
    "forest, two targets": (ensemble.RandomForestRegressor(3), X, np.c_[AMOUNTS, CLASSES]),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=5), X, CLASSES),
    "boosting, two classes": (ensemble.GradientBoostingClassifier(n_estimators=5), X, TWO),
    "features": (
        pipeline.make_pipeline(
            impute.SimpleImputer(),
            preprocessing.RobustScaler(),
            preprocessing.Normalizer(),
            preprocessing.Binarizer(threshold=0.1),
        ),
        GAPPY,
        None,
    ),
}


@pytest.mark.parametrize("name", SKLEARN)
def test_scikit_learn_model(name, tmp_path):
    model, x, y = SKLEARN[name]
    options = {"zipmap": False} if x.dtype == np.float64 else None  # ZipMap takes only f32.
    path = saved(skl2onnx.to_onnx(model.fit(x, y), x[:1], options=options), tmp_path)
    assert_runs_as_in_runtime(path, {"X": x})


LIGHT = {"n_estimators": 4, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
BOOSTERS = {
    "XGBoost": (xgboost.XGBClassifier(n_estimators=4, n_jobs=1), CLASSES),
    "XGBoost, two classes": (xgboost.XGBClassifier(n_estimators=9, n_jobs=1), CLASSES > 1),
    "XGBoost regressor": (xgboost.XGBRegressor(n_estimators=9, n_jobs=1), AMOUNTS),
    "LightGBM": (lightgbm.LGBMClassifier(**LIGHT, min_data_per_group=2, cat_smooth=1), NAMES),
    "LightGBM, two classes": (lightgbm.LGBMClassifier(**LIGHT), TWO),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_booster_with_gaps_and_categories(name, tmp_path):
    model, y = BOOSTERS[name]
    x = GAPPY.copy()
    x[:, 0] = (CLASSES * 5 + np.arange(len(x)) % 9) * 3 % 20
    types = [("X", tool_types.FloatTensorType([None, x.shape[1]]))]
    if name.startswith("XGBoost"):
        written = onnxmltools.convert_xgboost(model.fit(x, y), initial_types=types)
    else:
        model.fit(x, y, categorical_feature=[0])
        written = onnxmltools.convert_lightgbm(model, initial_types=types)
    assert_runs_as_in_runtime(saved(written, tmp_path), {"X": x})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A forest behind encoders of strings and integers, and rows with a string that is new."""
    import pandas

    columns = {
        "amount": X[:, 0],
        "fruit": NAMES.astype(object),
        "town": RANDOM.choice(["Oslo", "Rome", "", "Åre"], len(X)).astype(object),
        "code": CLASSES * 1000,
    }
    towns = pipeline.make_pipeline(
        impute.SimpleImputer(missing_values="", strategy="constant", fill_value="nowhere"),
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    )
    encoders = [
        ("amount", preprocessing.StandardScaler(), ["amount"]),
        ("fruit", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["fruit"]),
        ("town", towns, ["town"]),
        ("code", preprocessing.OneHotEncoder(), ["code"]),
    ]
    model = pipeline.make_pipeline(
        compose.ColumnTransformer(encoders), ensemble.RandomForestClassifier(5, random_state=0)
    ).fit(pandas.DataFrame(columns), RANDOM.permutation(NAMES))
    kinds = (FloatTensorType, StringTensorType, StringTensorType, Int64TensorType)
    types = [(name, kind([None, 1])) for name, kind in zip(columns, kinds, strict=True)]
    path = saved(skl2onnx.to_onnx(model, initial_types=types), tmp_path_factory.mktemp("table"))
    feed = {name: column[:, None].copy() for name, column in columns.items()}
    feed["fruit"][3] = feed["town"][5] = "never seen"
    return path, feed


def test_strings_come_as_objects_as_text_or_as_lists(table):
    path, feed = table
    program = supple.load(path)
    assert_runs_as_in_runtime(path, feed, program)
    others = feed | {"fruit": feed["fruit"].astype(str), "town": feed["town"].tolist()}
    assert_same_results(program(**others), program(**feed))
    assert [value.dtype for value in program.inputs] == ["float32", "str", "str", "int64"]
    assert [value.keys for value in program.outputs] == [None, sorted(set(NAMES))]
    labels, chances = program(**{name: column[:0] for name, column in feed.items()})
    assert (labels.shape, labels.dtype, chances) == ((0,), object, [])


def test_a_session_describes_and_gives_strings_and_maps(table):
    path, feed = table
    ours, theirs = (engine.InferenceSession(path) for engine in (supple.onnxruntime, onnxruntime))
    for ask in ("get_inputs", "get_outputs"):
        assert [*map(str, getattr(ours, ask)())] == [*map(str, getattr(theirs, ask)())]
    for names in (None, ["output_label"], ["output_probability"]):
        assert_same_results(tuple(ours.run(names, feed)), theirs.run(names, feed))
    with pytest.raises(supple.Error, match=r'"town" should be tensor\(string\)') as error:
        ours.run(None, feed | {"town": feed["code"]})
    assert error.typename == "InvalidArgument"


def test_inputs_that_do_not_fit_are_named(table):
    path, feed = table
    program = supple.load(path)
    with pytest.raises(supple.Error, match='"town" should be strings, but its dtype is int64'):
        program(**feed | {"town": feed["code"]})
    with pytest.raises(supple.Error, match='"town" should be strings, but has rows of different'):
        program(**feed | {"town": [["Oslo"], ["Oslo", "Rome"]]})
    with pytest.raises(supple.Error, match=r"OneHotEncoder node .* out of range"):
        program(**feed | {"code": feed["code"] + 1})


def command(*arguments):
    line = [sys.executable, "-m", "supple", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_a_saved_program_keeps_its_strings_and_maps(table, tmp_path):
    path, feed = table
    program = supple.load(path)
    program.save(tmp_path / "saved.supple")
    supple.load(tmp_path / "saved.supple").save(tmp_path / "again.supple")
    assert command("convert", path, tmp_path / "converted.supple").returncode == 0
    copies = [supple.load(file) for file in tmp_path.glob("*.supple")]
    copies += [supple.load(tmp_path / "saved.supple", precision="bf16")]
    for copy in (*copies, pickle.loads(pickle.dumps(program))):
        assert_same_results(copy(**feed), program(**feed))


def test_converting_to_onnx_keeps_the_nodes(table, tmp_path):
    path, feed = table
    assert command("convert", path, tmp_path / "kept.onnx", "--opset", 22).returncode == 0
    assert_runs_as_in_runtime(tmp_path / "kept.onnx", feed, supple.load(path))


def test_what_cannot_hold_strings_maps_or_trees_says_so(table, tmp_path):
    program = supple.load(table[0])
    for name in ("out.onnx", "out.mlir", "out.sir"):
        with pytest.raises(supple.Error, match='"output_probability", which holds maps: save a'):
            program.save(tmp_path / name)
    assert '"fruit" holds strings' in command("run", table[0]).stderr
    model = tree.DecisionTreeRegressor().fit(X, AMOUNTS)
    path = saved(skl2onnx.to_onnx(model, X[:1]), tmp_path)
    with pytest.raises(supple.Error, match=r"TreeEnsembleRegressor node .* cannot export it"):
        supple.load(path).save(tmp_path / "out.onnx")
    supple.load(path).save(tmp_path / "out.sir")
    assert_runs_as_in_runtime(path, {"X": X}, supple.load(tmp_path / "out.sir"))


def test_the_interpreter_agrees_with_the_kernels(tmp_path):
    voters = [
        ("forest", ensemble.RandomForestClassifier(9, min_samples_leaf=9)),
        ("svm", svm.SVC(probability=True)),
    ]
    model = ensemble.VotingClassifier(voters, voting="soft", flatten_transform=False)
    written = skl2onnx.to_onnx(model.fit(X, CLASSES), X[:1], options={"zipmap": False})
    result = command("verify", saved(written, tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
