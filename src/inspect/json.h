// JSON for reports, traces and benchmark results.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace supple::inspect {

using Json = nlohmann::json;

/// All ASCII. A model's names need not be valid UTF-8, and bytes that are not become U+FFFD.
inline std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace supple::inspect
