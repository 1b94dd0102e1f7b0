// Runs the cases in tests/passes. A case starts at `// pass: NAMES`. It has a graph, and then
// either
// `// expect:` and a second graph, or `// expect: no change`.
#include <gmock/gmock.h>

#include "base/digest.h"
#include "base/files.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "passes/pipeline.h"
#include "passes/simplify/fold_views.h"
#include "passes/simplify/simplify_arithmetic.h"
#include "support.h"

namespace supple::test {
namespace {

struct Case {
  std::vector<std::string> passes;
  std::string before;
  std::string after;
};

std::vector<Case> cases_for(const std::string& pass) {
  constexpr std::string_view start = "// pass: ";
  constexpr std::string_view expect = "// expect:";
  const MappedFile file = map_file(strformat("{}/passes/{}.sir", SUPPLE_TESTS_DIR, pass));
  std::vector<Case> cases;
  std::string* text = nullptr;
  for (const std::string_view line : split(file.bytes, '\n')) {
    if (line.starts_with(start)) {
      const auto names = split(line.substr(start.size()), ',');
      text = &cases.emplace_back(Case{{names.begin(), names.end()}}).before;
    } else if (line.starts_with(expect)) {
      text = &cases.back().after;
      if (line.ends_with("no change")) *text = cases.back().before;
    } else if (text != nullptr) {
      text->append(line).append("\n");
    }
  }
  return cases;
}

/// The same for graphs that differ only in the names and the order of their nodes.
std::string fingerprint(const Graph& graph) {
  std::vector<std::string> digests;
  const auto name = [&](Value value) {
    return value ? strformat("{}.{}", digests[value.node().position], value.result()) : "none";
  };
  int computed = 0;
  for (const Node& node : graph.nodes()) {
    const std::string regions =
        join(node.regions, ";", [](const Region& region) { return fingerprint(*region); });
    digests.push_back(node.op == Op::input
                          ? std::to_string(node.position)
                          : digest(strformat("{}({}{}){}", node.op, join(node.operands, ",", name),
                                             print_attributes(node), regions)));
    computed += static_cast<int>(node.op != Op::literal);
  }
  return strformat(
      "{} nodes; {}; {}", computed,
      join(graph.checks(), ",",
           [](const sym::Check& check) { return to_string(check.constraint); }),
      join(graph.outputs(), ",", [&](const Output& output) { return name(output.value); }));
}

class PassCases : public testing::TestWithParam<std::string> {};

TEST_P(PassCases, GiveTheExpectedGraphAndKeepItsMeaning) {
  const std::vector<Case> cases = cases_for(GetParam());
  ASSERT_FALSE(cases.empty());
  for (const auto& [passes, before, after] : cases) {
    SCOPED_TRACE(before);
    Pipeline pipeline({.panel_width = 2});
    const Graph original = parse(before);
    const Graph changed = pipeline.run(parse(before), passes);
    verify(changed);
    EXPECT_EQ(fingerprint(changed), fingerprint(parse(after))) << print(changed);
    EXPECT_EQ(fingerprint(pipeline.run(parse(print(changed)), passes)), fingerprint(changed))
        << "a second run changes it";

    Random random(1);
    for (const int64_t n : {1, 2, 5, 5, 5}) {
      const Tensors inputs = random_inputs(random, original, {{"n", n}}, random.one_in(2));
      const Tensors expected = expected_outputs(original, inputs);
      const Tensors actual = expected_outputs(changed, inputs);
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_EQ(difference(actual[i], expected[i], 2e-6), "");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachPass, PassCases, testing::ValuesIn(pass_names()), [](const auto& run) {
  std::string name = run.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

void expect_each_rule_fires(const std::string& pass, std::span<const Rule> rules) {
  for (const Rule& rule : rules) {
    int fired = 0;
    for (const Case& example : cases_for(pass)) {
      const Graph before = parse(example.before);
      const Graph after = apply_rules(before, {&rule, 1});
      fired += static_cast<int>(fingerprint(before) != fingerprint(after));
      Random random(2);
      for (const int64_t n : {0, 40}) {
        const Tensors inputs = random_inputs(random, before, {{"n", n}}, true);
        const Tensors expected = expected_outputs(before, inputs);
        const Tensors actual = expected_outputs(after, inputs);
        for (size_t i = 0; i < expected.size(); ++i) {
          EXPECT_EQ(difference(actual[i], expected[i], rule.inexact ? 1e-6 : 0), "") << rule.name;
        }
      }
    }
    EXPECT_GT(fired, 0) << rule.name << " has no case";
  }
}

TEST(Rules, EachFiresAndAgreesWithTheInterpreter) {
  expect_each_rule_fires("fold-views", view_rules());
  expect_each_rule_fires("simplify-arithmetic", arithmetic_rules());
}

TEST(Pipeline, RefusesToDropARequiredPassOrRunAnUnknownOne) {
  EXPECT_EQ(error_of([] { const Pipeline pipeline({{"expand-composites"}}); }),
            "the pass expand-composites cannot be turned off");
  EXPECT_THAT(error_of([] { Pipeline().run(Graph(), {"fold"}); }),
              testing::HasSubstr("there is no pass \"fold\"; there are: "));
}

}  // namespace
}  // namespace supple::test
