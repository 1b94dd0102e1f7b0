// From one model file to another.
#pragma once

#include <map>

#include "driver/model_file.h"

namespace supple {

using OpCounts = std::map<std::string, int64_t>;

/// Reads, simplifies and writes a model, and counts the ops before and after. They are ONNX's in
/// an ONNX file, and otherwise Supple's.
std::pair<OpCounts, OpCounts> convert_model(const std::filesystem::path& from,
                                            const std::filesystem::path& to,
                                            const SaveOptions& options, PipelineOptions passes);

}  // namespace supple
