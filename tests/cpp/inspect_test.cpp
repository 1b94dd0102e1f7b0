// Reports and excerpts of random graphs.
#include <gmock/gmock.h>

#include "inspect/recording.h"
#include "inspect/report.h"
#include "inspect/survey.h"
#include "ir/constant.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "random_graph.h"

namespace supple::test {
namespace {

/// Visits the seeded graphs for which the interpreter takes some inputs.
void for_each_recording(int seeds,
                        FunctionRef<void(const inspect::Recording&, const Tensors&)> visit) {
  int visited = 0;
  for (int seed = 0; seed < seed_count(seeds); ++seed) {
    const Graph graph = rebuild(random_graph(seed, 12).graph);
    SCOPED_TRACE(strformat("seed {}:\n{}", seed, print(graph)));
    Random random(seed);
    const int64_t size = random.between(0, 4);
    Tensors inputs;
    const auto prepare = [&] {
      inputs = random_inputs(random, graph, {{"a", size}, {"b", size}, {"c", size}});
      expected_outputs(graph, inputs);
    };
    if (error_of(prepare) != "no error") continue;
    visit(inspect::Recording(graph, inputs), inputs);
    ++visited;
  }
  EXPECT_GT(visited, seeds / 2);
}

TEST(Excerpts, OfEachOpParseBackAndGiveWhatWasRecorded) {
  for_each_recording(150, [](const inspect::Recording& recording, const Tensors& /*inputs*/) {
    for (const Node& node : recording.graph().nodes()) {
      if (is_given(node) || node.types[0].is_list()) continue;
      SCOPED_TRACE(strformat("node {}, {}", node.position, node.op));
      std::vector<bool> cut(recording.graph().nodes().size(), true);
      cut[node.position] = false;
      const auto [graph, inputs] = recording.excerpt(node.results(), cut);
      const Tensors actual = expected_outputs(parse(print(graph)), inputs);
      EXPECT_EQ(recording.compare(actual, node.results(), 0).fault, "");
    }
  });
}

TEST(Reports, DescribeAnyGraph) {
  for_each_recording(40, [](const inspect::Recording& recording, const Tensors& inputs) {
    const Program program(compile(rebuild(recording.graph()), Settings({})));
    const inspect::Profile profile = inspect::take_profile([&] { (void)program(inputs); }, 0);
    const std::string table = inspect::slowest_kernels(program, profile);
    EXPECT_THAT(table, testing::Not(testing::ContainsRegex(" -?(nan|inf) ")));
    EXPECT_LE(inspect::kernel_seconds(program, profile), profile.seconds);
    EXPECT_THAT(inspect::report_html(program), testing::HasSubstr("\"why\":"));
  });
}

}  // namespace
}  // namespace supple::test
