// `supple convert`.
#include <iostream>
#include <map>

#include "base/environment.h"
#include "base/temporary_folder.h"
#include "cli/inputs.h"
#include "cli/progress.h"
#include "driver/convert_model.h"
#include "inspect/difference.h"

namespace supple::cli {
namespace {

/// Runs both on several shapes, and prints a line for each. The original runs with none of the
/// passes that made the other. Throws if they differ.
void check_conversion(Arguments original, const std::filesystem::path& converted) {
  const bool is_lowered = !std::exchange(original.options.precision, {}).empty();
  const auto tolerance = is_lowered ? std::optional(inspect::coarse_tolerance) : std::nullopt;
  const Program after = load_model({converted, original.options});
  original.options.disabled_passes = optional_simplifying_passes();
  const Program before = load_model(original);
  for_random_inputs(before, 4, [&](const Inputs& inputs) -> Refusal {
    std::vector<Tensor> expected;
    try {
      expected = before(inputs);
    } catch (const Error& error) {
      rethrow_if_internal(error);
      return error.what();
    }
    const auto [share, fault, position] = inspect::compare(after(inputs), expected, tolerance);
    if (!fault.empty())
      fail("output {} on {}: {}", quote(before.outputs()[position].name), join(inputs), fault);
    std::cout << strformat("checked on ({}): relative difference {:.1e}\n", join(inputs), share);
    return std::nullopt;
  });
}

void print_counts(const OpCounts& before, const OpCounts& after) {
  std::map<std::string, std::pair<int64_t, int64_t>> rows;
  std::pair<int64_t, int64_t> total;
  for (const auto& [op, count] : before) total.first += rows[op].first = count;
  for (const auto& [op, count] : after) total.second += rows[op].second = count;
  const auto print_row = [](const std::string& op, const auto& counts) {
    std::cout << strformat("{:32}{:>8}{:>8}\n", op, counts.first, counts.second);
  };
  print_row("op", std::pair("before", "after"));
  for (const auto& [op, counts] : rows) print_row(op, counts);
  print_row("total", total);
}

}  // namespace

void convert(const Arguments& arguments) {
  const std::filesystem::path target = arguments.output;
  const auto write = [&](const std::filesystem::path& path) {
    const auto [before, after] = while_showing("converting", [&] {
      return convert_model(arguments.model, path, arguments.saving,
                           {.disabled = arguments.options.disabled_passes,
                            .dump_dir = read_environment().dump_dir,
                            .precision = parse_precision(arguments.options.precision)});
    });
    print_counts(before, after);
  };
  if (!arguments.checks) return write(target);
  if (format_of(target) == Format::mlir) fail("--check cannot run {}", target.string());
  const TemporaryFolder staging(target);
  write(staging.path() / target.filename());
  at_place([] { return "--check"; },
           [&] { check_conversion(arguments, staging.path() / target.filename()); });
  const std::vector<std::filesystem::path> files(
      std::filesystem::directory_iterator(staging.path()), {});
  for (const std::filesystem::path& file : files)
    std::filesystem::rename(file, target.parent_path() / file.filename());
}

}  // namespace supple::cli
