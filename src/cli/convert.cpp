// `supple convert`.
#include <unistd.h>

#include <iostream>
#include <map>

#include "base/environment.h"
#include "cli/commands.h"
#include "cli/compare.h"
#include "driver/model_file.h"

namespace supple::cli {
namespace {

/// A folder beside `file`, which goes with all that is left in it.
class Staging {
 public:
  explicit Staging(const std::filesystem::path& file)
      : folder_(strformat("{}.{}.partial", file.string(), getpid())) {
    std::error_code error;
    if (!std::filesystem::create_directory(folder_, error))
      fail("cannot write {}: {}", file.string(), error.message());
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  void publish() const {
    const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder_),
                                                   {});
    for (const std::filesystem::path& file : files)
      std::filesystem::rename(file, folder_.parent_path() / file.filename());
  }

 private:
  std::filesystem::path folder_;
};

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
    const auto [before, after] =
        convert_model(arguments.model, path, arguments.saving,
                      {arguments.options.disabled_passes, read_environment().dump_dir});
    print_counts(before, after);
  };
  if (!arguments.checks) return write(target);
  if (format_of(target) == Format::mlir) fail("--check cannot run {}", target.string());
  const Staging staging(target);
  write(staging.folder() / target.filename());
  at_place([] { return "--check"; },
           [&] {
             compare_models(arguments.model, staging.folder() / target.filename(),
                            arguments.options);
           });
  staging.publish();
}

}  // namespace supple::cli
