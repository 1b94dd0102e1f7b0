"""The corners of `ai.onnx.ml`, as single nodes against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from one_node import OneNode, assert_same_results
from onnx import numpy_helper

import supple

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
EDGES = [-np.inf, -3e38, -1, -1e-40, -0.0, 0.0, 1e-40, 0.5, 1, 1.0000001, 2, np.inf, np.nan]


def node(folder, op, *inputs, **more):
    return OneNode(folder, f"ai.onnx.ml.{op}", *inputs, is_dynamic=True, **more)


def floats(*rows):
    return np.array(rows, np.float32)


def texts(*items):
    return np.array(items, object)


def edge_rows(dtype=np.float32, features=3):
    """More rows than go side by side, and some left over."""
    return np.random.default_rng(1).choice(EDGES, (203, features)).astype(dtype)


def random_forest(prefix, targets, weights=(-1, 1), trees=11, features=(0, 1, 2), per_leaf=None):
    """Attributes for trees of all modes, some of them a lone leaf, with ids that run on."""
    random = np.random.default_rng(0)
    nodes, leaves = [], []

    def grow(tree, depth):
        place = len(nodes)
        nodes.append([tree, place, 0, "LEAF", 0.0, 0, 0, 0])
        if depth == 0 or random.random() < 0.15:
            for target in random.permutation(targets)[: per_leaf or len(targets)]:
                leaves.append([tree, place, target, random.uniform(*weights)])
        else:
            test = [random.choice(features), random.choice(MODES), random.choice(EDGES)]
            ways = [grow(tree, depth - 1), grow(tree, depth - 1)]
            nodes[place][2:] = [*test, *ways, random.integers(2)]
        return place

    for tree in range(trees):
        grow(tree * 3, 4)
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    keys = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    keys += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {key: np.array(column).tolist() for key, column in zip(keys, columns, strict=True)}


def regressor(folder, x, targets=3, per_leaf=None, features=(0, 1, 2), **more):
    forest = random_forest("target", range(targets), per_leaf=per_leaf, features=features)
    return node(folder, "TreeEnsembleRegressor", x, n_targets=targets, **forest | more)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_every_mode_at_every_edge(aggregate, dtype, tmp_path):
    for more in ({"per_leaf": 2}, {"base_values": np.arange(7.0).tolist()}):
        one = regressor(tmp_path, edge_rows(dtype), 7, aggregate_function=aggregate, **more)
        one.assert_matches_runtime()


def test_a_target_that_no_leaf_names_gets_its_base(tmp_path):
    more = {"n_targets": 2, "base_values": [3.0, 5.0]}
    one = node(tmp_path, "TreeEnsembleRegressor", floats([0], [9]), **chain(2), **more)
    one.assert_matches_reference()


def test_a_row_gets_the_same_bits_in_any_batch(tmp_path):
    x = edge_rows()
    program = supple.load(regressor(tmp_path, x).path)
    alone = np.concatenate([program(row[None]) for row in x])
    np.testing.assert_array_equal(program(np.tile(x, (40, 1))), np.tile(alone, (40, 1)))
    np.testing.assert_array_equal(program(np.asfortranarray(x)[::-1]), alone[::-1])


def test_trees_that_read_a_few_of_many_features(tmp_path):
    one = regressor(tmp_path, edge_rows(features=500), features=(7, 250, 498))
    one.assert_matches_runtime()
    with pytest.raises(supple.Error, match="the trees read feature 498"):
        supple.load(one.path)(edge_rows(features=498))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 15])
def test_post_transforms(transform, targets, tmp_path):
    forest = random_forest("target", range(targets), (0.01, 0.08), per_leaf=1)
    more = {"n_targets": targets, "post_transform": transform}
    one = node(tmp_path, "TreeEnsembleRegressor", edge_rows(), **forest, **more)
    one.assert_matches_runtime(atol=2e-3 if transform == "PROBIT" else 2e-5)


@pytest.mark.parametrize(
    ("ids", "weights", "base", "transform"),
    [
        ([0], (0, 0.09), None, "NONE"),
        ([0], (0, 0.09), [0.01], "LOGISTIC"),
        ([0], (-1, 1), [0.3], "NONE"),
        ([0], (-1, 1), None, "LOGISTIC"),
        ([0], (-1, 1), None, "SOFTMAX"),
        ([1], (0, 0.09), None, "SOFTMAX"),
        ([1], (-1, 1), None, "LOGISTIC"),
    ],
)
def test_two_classes_with_one_score(ids, weights, base, transform, tmp_path):
    more = {"classlabels_int64s": [7, 5], "base_values": base, "post_transform": transform}
    forest = random_forest("class", ids, weights)
    one = node(tmp_path, "TreeEnsembleClassifier", edge_rows(), outputs=2, **forest, **more)
    one.assert_matches_runtime()


def test_the_higher_of_two_scores_wins(tmp_path):
    forest = random_forest("class", [0, 1], (0, 1)) | {"classlabels_int64s": [7, 5]}
    labels, scores = node(
        tmp_path, "TreeEnsembleClassifier", edge_rows(), outputs=2, **forest
    ).run()
    np.testing.assert_array_equal(labels, np.array([7, 5])[scores.argmax(1)])
    assert set(labels) == {7, 5}


@pytest.mark.parametrize("base", [None, [0.1, -0.2, 0.3, -0.4]])
def test_a_class_that_no_leaf_names_wins_only_by_its_base(base, tmp_path):
    forest = random_forest("class", range(4), (-1, 0.2), trees=2, per_leaf=1)
    more = {"classlabels_strings": ["d", "a", "c", "b"], "base_values": base}
    one = node(tmp_path, "TreeEnsembleClassifier", edge_rows(), outputs=2, **forest, **more)
    one.assert_matches_runtime()


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_of_members(dtype, tmp_path):
    sets = [2, -1, 0.5, 1, 1.0000001, np.inf, np.nan, -1, 2, np.nan]  # The reference drops a 0.
    node(
        tmp_path,
        "TreeEnsemble",
        edge_rows(dtype),
        ml_opset=5,
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor([6, 1, 6], np.uint8),
        nodes_featureids=[0, 1, 2],
        nodes_splits=tensor([0, 0.5, 0], dtype),
        nodes_truenodeids=[1, 0, 2],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 3],
        nodes_falseleafs=[0, 1, 1],
        nodes_missing_value_tracks_true=[1, 0, 0],
        membership_values=tensor(sets, dtype),
        leaf_targetids=[0, 1, 1, 0],
        leaf_weights=tensor([1, 2, 3, 4], dtype),
    ).assert_matches_reference()


def chain(length, **changes):
    """One tree whose node 2i asks whether the feature is at most i."""
    ids = np.arange(2 * length + 1)
    leaves = [*ids[1::2], ids[-1]]
    columns = {
        "nodes_treeids": ids * 0,
        "nodes_nodeids": ids,
        "nodes_featureids": ids * 0,
        "nodes_modes": ["BRANCH_LEQ", "LEAF"] * length + ["LEAF"],
        "nodes_values": ids / 2,
        "nodes_truenodeids": ids + 1,
        "nodes_falsenodeids": ids + 2,
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": np.arange(length + 1.0),
    }
    return {key: np.array(column).tolist() for key, column in (columns | changes).items()}


def test_a_tree_as_deep_as_it_is_large(tmp_path):
    x = floats([0], [7], [49_999], [1e9])
    one = node(tmp_path, "TreeEnsembleRegressor", x, n_targets=1, **chain(50_000))
    one.assert_matches([floats([0], [7], [49_999], [50_000])])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [2, 0, 0, 0, 0]}, "leads back to itself"),
        ({"nodes_truenodeids": [1, 0, 9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_featureids": [0, 0, -1, 0, 0]}, "reads feature -1"),
        ({"target_ids": [0, 1, 0]}, "a weight for target 1 of 1"),
        ({"nodes_values": [1.0]}, '"nodes_values" has 1 entries, but "nodes_treeids" has 5'),
        ({"nodes_modes": ["BRANCH_ODD"] * 5}, 'the mode "BRANCH_ODD" is not'),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1 scores"),
    ],
)
def test_broken_trees_are_refused(changes, message, tmp_path):
    one = node(tmp_path, "TreeEnsembleRegressor", floats([0]), n_targets=1, **chain(2, **changes))
    with pytest.raises(supple.Error, match=f'TreeEnsembleRegressor node "y0": .*{message}'):
        one.run()


ROWS = floats([0.5, -3], [0, 0], [-1, -2], [2, 0.25])
WIDE_KEYS = [int(key) for key in np.random.default_rng(0).integers(-(2**62), 2**62, 37)]
TWO_CLASSES = {"outputs": 2, "classlabels_ints": [7, 5]}
MACHINE = {"support_vectors": [1.0, 0, 0, 1], "coefficients": [0.5, -0.4], "rho": [0.1]}
KERNEL = {"kernel_params": [0.5, 1, 4.0]}
GRAMS = {
    "pool_strings": ["a", "b", "a", "b", "b", "b", "a", "b", "c"],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [4, 0, 1, 3, 2],
    "weights": [1.0, 2, 3, 4, 5],
}
NODES = [
    *[("Normalizer", [ROWS], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
    ("Normalizer", [np.array([3, -4])], {"norm": "L2"}),
    ("Scaler", [np.array([[1, 2]])], {"scale": [2.0], "offset": [0.5]}),
    ("Scaler", [ROWS.astype(float)], {"scale": [2.0, 3], "offset": [0.5, 1]}),
    ("Imputer", [ROWS], {"imputed_value_floats": [4.0, 5]}),
    ("Imputer", [np.array([[0, 1]])], {"imputed_value_int64s": [4], "replaced_value_int64": 1}),
    ("Binarizer", [ROWS], {"threshold": 0.25}),
    ("ArrayFeatureExtractor", [floats(1, 2, 3), np.array([[0], [2]])], {}),
    ("ArrayFeatureExtractor", [ROWS, np.array(1)], {}),
    ("FeatureVectorizer", [ROWS, ROWS[:, :1]], {"inputdimensions": [1, 3]}),
    ("OneHotEncoder", [floats([1.5, 2, 9, -0.5])], {"cats_int64s": [1, 2, 0, 2]}),
    ("OneHotEncoder", [texts("b", "new", "")], {"cats_strings": ["", "b"]}),
    ("CategoryMapper", [np.array([0, 1, 5])], {"cats_strings": [*"abc"], "cats_int64s": [1, 0, 1]}),
    ("CategoryMapper", [texts("c", "x")], {"cats_strings": [*"ac"], "cats_int64s": [1, 9]}),
    ("LabelEncoder", [np.array([0, 1, 5, -1])], {"ml_opset": 1, "classes_strings": [*"ba"]}),
    ("LabelEncoder", [texts(*"abc")], {"keys_strings": [*"ca"], "values_floats": [1.0, 2]}),
    (
        "LabelEncoder",
        [np.array([*WIDE_KEYS, 0, -(2**63), 2**63 - 1])],
        {"keys_int64s": WIDE_KEYS, "values_int64s": list(range(37))},
    ),
    *[
        (
            "LabelEncoder",
            [floats(*EDGES)],
            {"ml_opset": opset, "keys_floats": [np.nan, 0, 1, 1], "values_strings": [*"wxyz"]},
        )
        for opset in (2, 4)
    ],
    ("ZipMap", [floats(1, 2, 3)], {"classlabels_int64s": [9, 3, 9]}),
    ("ZipMap", [ROWS], {"classlabels_strings": ["é", "z"]}),
    ("LinearRegressor", [ROWS[0]], {"coefficients": [1.0, 2], "post_transform": "LOGISTIC"}),
    *[
        (op, [ROWS], TWO_CLASSES | attributes | {"post_transform": transform})
        for transform in TRANSFORMS[:3]
        for op, attributes in [
            ("LinearClassifier", {"coefficients": [1.0, 2], "intercepts": [0.5]}),
            ("SVMClassifier", MACHINE | KERNEL | {"vectors_per_class": [1, 1]}),
        ]
    ],
    (
        "SVMClassifier",
        [ROWS],
        TWO_CLASSES
        | MACHINE
        | KERNEL
        | {"vectors_per_class": [1, 1], "prob_a": [-2.0], "prob_b": [0.1]},
    ),
    (
        "SVMClassifier",
        [ROWS],
        TWO_CLASSES | KERNEL | {"coefficients": [1.0, 2, -1, 1], "rho": [0.1]},
    ),
    ("SVMRegressor", [ROWS], MACHINE | KERNEL | {"n_supports": 2, "kernel_type": "POLY"}),
    ("SVMRegressor", [ROWS], KERNEL | {"coefficients": [1.0, 2], "rho": [0.1], "one_class": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), NODES, ids=[row[0] for row in NODES])
def test_node(op, inputs, attributes, tmp_path):
    node(tmp_path, op, *inputs, **attributes).assert_matches_runtime()


@pytest.mark.parametrize(
    ("mode", "shortest", "longest", "skips"),
    [("TF", 1, 3, 2), ("IDF", 2, 2, 0), ("TFIDF", 2, 3, 1)],
)
def test_counting_n_grams_of_strings(mode, shortest, longest, skips, tmp_path):
    words = np.random.default_rng(0).choice([*"abcd"], (5, 12)).astype(object)
    lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    one = OneNode(
        tmp_path, "TfIdfVectorizer", words, is_dynamic=True, mode=mode, **GRAMS, **lengths
    )
    one.assert_matches_runtime()


def test_strings_that_the_model_lacks_are_compared_and_passed_on(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 20]>
        g (string[n] a, string[n] b) => (string[n] y) <string same = {"same"}> {
            equal = Equal(a, b)
            y = Where(equal, same, b)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    got = supple.load(tmp_path / "model.onnx")(texts("p", "q", "same"), texts("p", "ř", "q"))
    assert_same_results(got, [texts("same", "ř", "q")])


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        ("Cast", texts("1"), {"to": onnx.TensorProto.FLOAT}, "a cast from string to float"),
        ("Cast", floats(1), {"to": onnx.TensorProto.STRING}, "a cast from float to string"),
        ("Abs", texts("1"), {}, "the element type string is not supported in this op"),
        ("Identity", texts("1"), {}, "it holds strings, but the file does not say so"),
        ("ai.onnx.ml.OneHotEncoder", texts("1"), {"cats_int64s": [1]}, "string among numbers"),
    ],
)
def test_the_number_of_a_string_never_shows(op, x, attributes, message, tmp_path):
    with pytest.raises(supple.Error, match=message):
        OneNode(tmp_path, op, x, **attributes).run()
