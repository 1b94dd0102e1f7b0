#include "formats/aten/lookup.h"

namespace supple::aten {
namespace {

using Result = Conversion::Result;

class Table {
 public:
  Table() {
    for (const auto family :
         {activation_converters, attention_converters, convolution_converters, creation_converters,
          embedding_converters, indexing_converters, joining_converters, norm_converters,
          pooling_converters, product_converters, random_converters, recurrent_converters,
          reduction_converters, resampling_converters, sorting_converters}) {
      fresh_.merge(family());
    }
  }

  [[nodiscard]] Conversion find(std::string_view name) const {
    // These two are other ops in disguise: a copy, and a subtraction with its operands swapped.
    if (const auto found = elementwise_.find(name); found != elementwise_.end())
      return {&found->second, Result::fresh, name != "masked_fill" && name != "rsub"};
    for (const auto& [converters, result] :
         {std::pair(&fresh_, Result::fresh), std::pair(&views_, Result::view),
          std::pair(&maybe_views_, Result::maybe_view)}) {
      if (const auto found = converters->find(name); found != converters->end())
        return {&found->second, result};
    }
    return {};
  }

 private:
  Converters fresh_;
  Converters elementwise_ = elementwise_converters();
  Converters views_ = view_converters();
  Converters maybe_views_ = maybe_view_converters();
};

}  // namespace

Conversion find_conversion(std::string_view target) {
  static const Table table;
  // PyTorch writes this in when it turns Python floats into tensors.
  if (target == "prims.convert_element_type.default") return table.find("_to_copy");
  const std::vector<std::string_view> parts = split(target, '.');
  if (parts.size() < 2 || (parts[0] != "aten" && parts[0] != "supple")) return {};
  const std::string_view name = parts[1];
  if (const Conversion plain = table.find(name); plain.converter != nullptr) return plain;
  constexpr std::string_view copy = "_copy";
  if (name.ends_with(copy)) {
    const Conversion view = table.find(name.substr(0, name.size() - copy.size()));
    return view.result == Result::view ? Conversion{view.converter} : Conversion();
  }
  if (!name.ends_with('_')) return {};
  // The in-place forms are `add_` and `__iand__`. Those of views change no element.
  const Conversion pure = name.starts_with("__i") ? table.find("__" + std::string(name.substr(3)))
                                                  : table.find(name.substr(0, name.size() - 1));
  return {pure.converter, pure.result == Result::view ? Result::view : Result::in_place};
}

}  // namespace supple::aten
