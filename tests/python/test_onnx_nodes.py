"""ONNX's own node tests: each is right or is refused with an error, and none is wrong."""

from onnx_nodes import all_cases, is_on_our_dtypes, outcome


def test_node_tests_pass_or_are_refused(tmp_path):
    results = [(case, *outcome(case, tmp_path / "node.onnx")) for case in all_cases()]
    assert {case.name: why for case, verdict, why in results if verdict == "wrong"} == {}
    verdicts = [verdict for case, verdict, _ in results if is_on_our_dtypes(case)]
    assert verdicts.count("passed") >= 0.9 * len(verdicts)
