// ONNX's ops that look up categories and count n-grams, and `ZipMap`.
#include <algorithm>
#include <cmath>

#include "formats/onnx/classical.h"
#include "formats/onnx/key_search.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// A list of an encoder's: numbers, or the codes of strings.
struct Entries {
  Tensor items;
  const NarrowType* type = nullptr;
};

Tensor tensor_from(const Axes& numbers) {
  return Tensor::borrow(DType::i64, {std::ssize(numbers)}, numbers.data()).clone();
}

std::optional<Entries> entries_in_tensor(OnnxCall& call, std::string_view name) {
  const AttributeProto* given = call.attribute(name);
  if (given == nullptr) return std::nullopt;
  if (given->tensor && given->tensor->data_type == string_data_type)
    return Entries{load_strings(*given->tensor, *call.scope().session().model.labels),
                   &string_type};
  return Entries{*call.tensor(name)};
}

/// The attribute that is `stem` and then `_strings`, `_int64s`, `_floats` or `_tensor`. One that is
/// empty gives way to any other.
Entries entries_in(OnnxCall& call, const std::string& stem) {
  std::vector<Entries> found;
  if (const auto codes = strings_in(call, stem + "_strings"))
    found.push_back({*codes, &string_type});
  if (const auto numbers = call.integers(stem + "_int64s"))
    found.push_back({tensor_from(*numbers)});
  if (const auto numbers = call.reals(stem + "_floats"))
    found.push_back({Tensor::borrow(DType::f32, {std::ssize(*numbers)}, numbers->data()).clone()});
  if (const auto tensor = entries_in_tensor(call, stem + "_tensor")) found.push_back(*tensor);
  if (found.size() > 1)
    std::erase_if(found, [](const Entries& list) { return list.items.element_count() == 0; });
  if (found.size() != 1) fail("it needs one list of {}, but has {}", stem, found.size());
  return found[0];
}

/// The first input, which must be strings just if the keys are.
Value input_like(OnnxCall& call, const Entries& keys) {
  const Value x = call.input(0);
  if (call.datum(0).narrow != keys.type) {
    fail("it cannot look up elements of type {} among {}", type_name(call.datum(0)),
         keys.type != nullptr ? "strings" : "numbers");
  }
  return x;
}

/// What an encoder gives for a key that it lacks.
Number default_among(OnnxCall& call, const Entries& values) {
  const std::string_view text = call.text("default_string", unused_string);
  const double real = call.real("default_float", -0.0F);
  const int64_t whole = call.integer("default_int64", -1);
  if (const std::optional<Entries> given = entries_in_tensor(call, "default_tensor")) {
    if (given->items.element_count() != 1 || given->type != values.type)
      fail("\"default_tensor\" must be one element of the values' type");
    return element_at(given->items, 0);
  }
  if (values.type != nullptr)
    return element_at(string_codes({&text, 1}, *call.scope().session().model.labels), 0);
  return is_float(values.items.dtype()) ? Number(real) : Number(whole);
}

/// With `matches_nan`, a key that is NaN stands for any NaN.
Results encoded(OnnxCall& call, const Entries& keys, const Entries& values, Repeats repeats,
                bool matches_nan = false) {
  const int64_t count = keys.items.element_count();
  if (values.items.element_count() != count)
    fail("it has {} keys and {} values", count, values.items.element_count());
  const Value x = input_like(call, keys);
  Value position = positions_among(x, keys.items, repeats);
  for (int64_t i = 0; matches_nan && i < count; ++i) {
    if (!std::isnan(as_real(element_at(keys.items, i)))) continue;
    position = where(is_nan(x), i, position);
    break;
  }
  const Tensor table = Tensor::empty(values.items.dtype(), {count + 1});
  values.items.copy_to(table.data());
  write_number(table.dtype(), table.data() + values.items.byte_count(),
               default_among(call, values));
  return std::vector{Datum(take(constant(call.graph(), table), 0, position), values.type)};
}

/// From strings to the integers, or back.
Results two_way(OnnxCall& call, std::string_view strings_name, std::optional<Axes> numbers) {
  const std::optional<Tensor> codes = strings_in(call, strings_name);
  if (!codes) fail("the attribute {} is missing", quote(strings_name));
  const Entries strings{*codes, &string_type};
  const Entries whole{tensor_from(std::move(numbers).value_or(first_axes(codes->element_count())))};
  return call.datum(0).narrow == &string_type ? encoded(call, strings, whole, Repeats::last)
                                              : encoded(call, whole, strings, Repeats::last);
}

Results category_mapper(OnnxCall& call) {
  return two_way(call, "cats_strings", call.integers("cats_int64s").value_or(Axes()));
}

Results label_encoder(OnnxCall& call) {
  if (call.attribute("classes_strings") != nullptr) return two_way(call, "classes_strings", {});
  const bool matches_nan = std::ranges::any_of(
      call.scope().session().model.domains,
      [](const auto& domain) { return domain.first == "ai.onnx.ml" && domain.second >= 4; });
  const Entries keys = entries_in(call, "keys");
  return encoded(call, keys, entries_in(call, "values"), Repeats::first, matches_nan);
}

Value one_hot_encoder(OnnxCall& call) {
  const Entries categories = entries_in(call, "cats");
  const int64_t count = categories.items.element_count();
  const Value x = cast(input_like(call, categories), DType::i64);
  Value position = positions_among(x, categories.items, Repeats::last);
  if (!call.flag("zeros", true)) position = expect_below(position, count);
  return cast(eq(unsqueeze(position, -1), iota(call.graph(), count)), DType::f32);
}

Results zip_map(OnnxCall& call) {
  const ClassLabels labels(call, "classlabels_int64s");
  const Value x = feature_rows(call, DType::f32);
  return std::vector{
      Datum(expect_shape(x, {x.shape()[0], labels.count()}, "the scores"), &map_type)};
}

/// The n-grams of a `TfIdfVectorizer`, as a tree of their beginnings.
struct GramTree {
  /// The beginnings of one length, numbered as they are met.
  struct Level {
    std::map<int64_t, int64_t> numbers;  ///< By `step`.
    Axes steps;
    Axes columns;  ///< For each, the column that counts it, or the spare one if it is only a start.
  };

  /// One key for a beginning's number and the position of the token after it.
  template <class Integer>
  [[nodiscard]] Integer step(Integer beginning, Integer token) const {
    return beginning * (token_count + 1) + token;
  }

  int64_t token_count = 0;
  std::vector<Level> levels;
};

GramTree gram_tree(OnnxCall& call, const Tensor& pool, const Axes& columns, int64_t spare) {
  const int64_t shortest = call.count("min_gram_length");
  const int64_t longest = call.count("max_gram_length");
  GramTree tree{pool.element_count()};
  std::map<int64_t, int64_t> tokens;
  for (int64_t i = 0; i < tree.token_count; ++i) tokens.emplace(pool.data<int64_t>()[i], i);
  Axes starts = call.integers("ngram_counts").value_or(Axes());
  starts.push_back(tree.token_count);
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    fail("\"ngram_counts\" must rise from 0 to the pool's {} items", tree.token_count);
  size_t gram = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0)
      fail("its pool does not hold whole n-grams of length {}", length);
    for (int64_t first = starts[length - 1]; first < starts[length]; first += length, ++gram) {
      if (gram >= columns.size()) fail("it has more n-grams than its {} indexes", columns.size());
      if (length < shortest || length > longest) continue;
      tree.levels.resize(length);
      int64_t beginning = 0;
      for (int64_t i = 0; i < length; ++i) {
        GramTree::Level& level = tree.levels[i];
        const int64_t key = tree.step(beginning, tokens.at(pool.data<int64_t>()[first + i]));
        const auto [entry, is_new] = level.numbers.try_emplace(key, std::ssize(level.steps));
        if (is_new) level.steps.push_back(key);
        level.columns.resize(level.steps.size(), spare);
        beginning = entry->second;
      }
      tree.levels.back().columns[beginning] = columns[gram];
    }
  }
  return tree;
}

/// For each n-gram that could be in each row, the column that counts it.
Values gram_columns(Value tokens, const GramTree& tree, int64_t max_skip, int64_t spare) {
  Graph& graph = tokens.graph();
  const Expr length = tokens.shape()[1];
  const int64_t reach = checked_mul(max_skip + 1, std::ssize(tree.levels));
  const Value padded = pad(tokens, 1, 0, reach, full(tokens, {}, tree.token_count));
  Values found;
  for (int64_t gap = 1; gap <= (tree.levels.size() > 1 ? max_skip + 1 : 1); ++gap) {
    Value beginning = full(tokens, {}, int64_t{0});
    for (int64_t i = 0; i < std::ssize(tree.levels); ++i) {
      const GramTree::Level& level = tree.levels[i];
      beginning = positions_among(tree.step(beginning, slice(padded, 1, i * gap, length)),
                                  tensor_from(level.steps), Repeats::first);
      if (i == 0 && gap > 1) continue;  // A single token skips nothing, and counts once.
      Axes columns = level.columns;
      columns.push_back(spare);
      found.push_back(take(constant_vector(graph, columns, DType::i64), 0, beginning));
    }
  }
  return found;
}

/// The file has a weight for each n-gram of the pool, and `columns` says where each is counted.
Value column_weights(OnnxCall& call, const Axes& columns, int64_t width) {
  const std::vector<float> given = floats_in(call, "weights");
  if (given.size() != columns.size())
    fail("it has {} weights for {} n-grams", given.size(), columns.size());
  std::vector<float> weights(width);
  for (size_t gram = 0; gram < given.size(); ++gram) weights[columns[gram]] = given[gram];
  for (size_t gram = 0; gram < given.size(); ++gram) {
    if (weights[columns[gram]] != given[gram])
      fail("the n-grams that column {} counts have different weights", columns[gram]);
  }
  return constant_vector(call.graph(), weights, DType::f32);
}

Value tf_idf_vectorizer(OnnxCall& call) {
  const Entries pool = entries_in(call, "pool");
  const Value given = input_like(call, pool);
  if (given.rank() > 2 || !is_integer(given.dtype()) || pool.items.dtype() != DType::i64)
    fail("it needs rows of integers or strings, not {}", given.type());
  const Axes columns = call.integers("ngram_indexes").value_or(Axes());
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= INT32_MAX)
    fail("\"ngram_indexes\" must be a list of columns");
  const int64_t width = std::ranges::max(columns) + 1;
  const int64_t max_skip = call.integer("max_skip_count");
  if (max_skip < 0 || max_skip > INT32_MAX) fail("it cannot skip {} items", max_skip);
  const Value x = as_matrix(given, given.rank() == 2 ? 1 : 0);
  const Values found =
      gram_columns(positions_among(x, pool.items, Repeats::first),
                   gram_tree(call, pool.items.dense(), columns, width), max_skip, width);

  const auto number = [&](double n) { return constant(call.graph(), tensor_of(n, DType::f32)); };
  Value counts = broadcast(number(0), {x.shape()[0], width + 1});
  if (!found.empty())
    counts = apply(Op::scatter_add, {counts, number(1), positions(x, 0), cat(found, 1)});
  counts = slice(counts, 1, 0, width);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = min(counts, 1);
  if (!floats_in(call, "weights").empty() && mode != "TF")
    counts = counts * column_weights(call, columns, width);
  return given.rank() == 2 ? counts : select(counts, 0, 0);
}

}  // namespace

Converters encoder_converters() {
  return {
      {"TfIdfVectorizer", tf_idf_vectorizer},
      {"ai.onnx.ml.CategoryMapper", category_mapper},
      {"ai.onnx.ml.LabelEncoder", label_encoder},
      {"ai.onnx.ml.OneHotEncoder", one_hot_encoder},
      {"ai.onnx.ml.ZipMap", zip_map},
  };
}

}  // namespace supple::onnx
