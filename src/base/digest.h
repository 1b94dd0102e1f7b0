// Content hashes, stable across runs and machines.
#pragma once

#include <string>
#include <string_view>

namespace supple {

/// 32 hexadecimal digits. It guards against accidents, not against an attacker.
std::string digest(std::string_view bytes);

}  // namespace supple
