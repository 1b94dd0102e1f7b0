// Ops and what the table in `ops.def` says of each. Passes ask for traits, not for lists of ops.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace supple {

enum class Op : std::uint8_t {
#define SUPPLE_ELEMENTWISE(name, ...) name,
#define SUPPLE_PRIMITIVE(name, ...) name,
#define SUPPLE_COMPOSITE(name, ...) name,
#include "ir/ops.def"
};

namespace trait {
enum Trait : std::uint16_t {
  plain = 0,
  elementwise = 1 << 0,
  commutative = 1 << 1,
  costly = 1 << 2,     ///< Worth a trip through memory to avoid computing it again.
  divides = 1 << 3,    ///< An integer zero as the second operand is an error.
  view = 1 << 4,       ///< Each element of the result is one element of the one operand.
  generator = 1 << 5,  ///< Made from sizes alone.
  reduction = 1 << 6,
  library = 1 << 7,  ///< Runs as a hand-written kernel, not as generated code.
  composite = 1 << 8,
  takes_list = 1 << 9,
  one_region = 1 << 10,
  two_regions = 1 << 11,
  /// Runs once in each call, between kernels, whether or not anything reads its results.
  effect = 1 << 12,
  scatters = 1 << 13,
  scans = 1 << 14,
  converts = 1 << 15,  ///< Gives its one operand in the result's dtype.
};
}  // namespace trait

/// Which dtypes an elementwise op takes once they are promoted, and which it gives.
enum class TypeRule : std::uint8_t {
  same,     ///< Any.
  numeric,  ///< Any but bool.
  integer,  ///< Integers only.
  only_i64,
  bitwise,    ///< Integers and bool.
  to_float,   ///< Any; integers and bool become f32.
  predicate,  ///< Any; the result is bool.
};

/// An operand or attribute in an op's row.
struct Parameter {
  std::string_view name;
  bool optional = false;
};

struct OpInfo {
  std::string_view name;
  unsigned traits = trait::plain;
  std::vector<Parameter> operands;
  bool variadic = false;  ///< Any number of operands may follow those.
  std::vector<Parameter> attributes;
  TypeRule type_rule = TypeRule::same;
};

const OpInfo& info(Op op);
inline bool has_trait(Op op, trait::Trait wanted) { return (info(op).traits & wanted) != 0; }
inline std::string_view to_string(Op op) { return info(op).name; }
std::optional<Op> parse_op(std::string_view name);

/// The elementwise op that a reduction, a scan or a scatter folds with; `copy` for one that
/// replaces.
Op combiner_of(Op op);

}  // namespace supple
