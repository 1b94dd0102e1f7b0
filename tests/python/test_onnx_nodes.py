"""ONNX's own node tests: none is wrong, and only those that are listed here are refused."""

import re

from onnx_nodes import all_cases, is_on_our_dtypes, outcome

# Patterns for the whole name after `test_`. Each case that one matches must be refused, so a case
# that comes to pass leaves the list, and cannot regress from then on.
REFUSED = [
    # An op that Supple lacks.
    "image_decoder_.*",
    # Sequences and empty optionals as inputs or outputs.
    "(identity|if)_(seq|sequence|opt)",
    "loop1[36]_seq.*",
    "optional_get_element_(optional_)?sequence",
    "optional_has_element_empty_optional_input",
    "(sequence_insert|sequence_map|split_to_sequence)_.*",
    # Forms of ops that docs/onnx-coverage.md explains.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "loop11",
]
# These have strings, and pass although they are not counted.
WITH_STRINGS = re.compile("test_(ai_onnx_ml_label_encoder|equal_string).*")


def test_node_tests_pass_unless_they_are_listed_as_refused(tmp_path):
    listed = re.compile(f"test_({'|'.join(REFUSED)})")
    surprises = {}
    for case in all_cases():
        verdict, why = outcome(case, tmp_path / "node.onnx")
        is_taken = is_on_our_dtypes(case) or WITH_STRINGS.fullmatch(case.name)
        wanted = "passed" if is_taken and not listed.fullmatch(case.name) else "refused"
        if verdict != wanted:
            surprises[case.name] = f"{verdict}: {why}"
    assert surprises == {}
