#include "formats/aten/archive.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <cstdio>

#include "formats/aten/import.h"
#include "ir/verify.h"

namespace supple::aten {
namespace {

/// An entry may inflate to this many bytes, or to this many times the archive's size.
constexpr size_t free_inflation = 256 << 20;
constexpr size_t max_ratio = 100;

/// Has minizip read these bytes, as the file that they came from may have changed since.
unzFile open_zip(const MappedFile& file) {
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.zopen64_file = [](void* /*opaque*/, const void* name, int /*mode*/) -> void* {
    const std::string_view bytes = static_cast<const MappedFile*>(name)->bytes;
    return bytes.empty() ? nullptr : fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb");
  };
  return unzOpen2_64(&file, &functions);
}

/// The entries of a zip file, by their names below its one top folder.
class Entries {
 public:
  explicit Entries(const MappedFile& file) : file_(file), zip_(open_zip(file), unzClose) {
    if (!zip_) fail("it is not a zip archive");
    for (int status = unzGoToFirstFile(zip_.get()); status == UNZ_OK;
         status = unzGoToNextFile(zip_.get())) {
      std::array<char, 1024> name{};
      Entry entry;
      if (unzGetCurrentFileInfo64(zip_.get(), &entry.info, name.data(), name.size() - 1, nullptr, 0,
                                  nullptr, 0) != UNZ_OK ||
          unzGetFilePos64(zip_.get(), &entry.position) != UNZ_OK) {
        fail("its list of entries is damaged");
      }
      const std::string_view full = name.data();
      entries_[std::string(full.substr(full.find('/') + 1))] = entry;
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }

  /// A view of the file, or for a compressed entry a copy.
  MappedFile read(const std::string& name) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) fail("it has no entry {}", quote(name));
    const Entry& entry = found->second;
    const auto damaged = [&] { fail("the entry {} is damaged", quote(name)); };
    if (unzGoToFilePos64(zip_.get(), &entry.position) != UNZ_OK ||
        unzOpenCurrentFile(zip_.get()) != UNZ_OK) {
      damaged();
    }
    const size_t size = entry.info.uncompressed_size;
    if (entry.info.compression_method == 0) {
      const size_t start = unzGetCurrentFileZStreamPos64(zip_.get());
      if (start > file_.bytes.size() || size > file_.bytes.size() - start) damaged();
      return {file_.bytes.substr(start, size), file_.owner};
    }
    if (const size_t most = std::max(free_inflation, max_ratio * file_.bytes.size()); size > most)
      fail("the entry {} would inflate to {} bytes, and the limit is {}", quote(name), size, most);
    std::string bytes;
    std::array<char, 1 << 16> chunk;
    // minizip stops at the stated size.
    for (int count = 0; (count = unzReadCurrentFile(zip_.get(), chunk.data(), chunk.size())) > 0;)
      bytes.append(chunk.data(), count);
    if (unzCloseCurrentFile(zip_.get()) != UNZ_OK || bytes.size() != size) damaged();
    return in_memory(std::move(bytes));
  }

 private:
  struct Entry {
    unz_file_info64 info{};
    unz64_file_pos position{};
  };

  const MappedFile& file_;
  std::unique_ptr<void, int (*)(unzFile)> zip_;
  std::map<std::string, Entry> entries_;
};

int64_t count_in(const Formula& formula) {
  const auto* count = formula.number ? std::get_if<int64_t>(&*formula.number) : nullptr;
  if (formula.kind != Formula::Kind::number || count == nullptr || *count < 0)
    fail("{} is no size", formula);
  return *count;
}

Tensor view_of(const MappedFile& data, const TensorMeta& meta) {
  if (!meta.dtype) fail("its dtype or its layout is not supported");
  Dims shape;
  Dims strides;
  int64_t end = checked_add(count_in(meta.offset), 1);
  for (size_t axis = 0; axis < meta.sizes.size(); ++axis) {
    shape.push_back(count_in(meta.sizes[axis]));
    strides.push_back(count_in(meta.strides[axis]));
    end = checked_add(end, checked_mul(shape[axis] - 1, strides[axis]));
  }
  const Tensor whole = Tensor::borrow(*meta.dtype, shape, data.bytes.data(), data.owner);
  if (whole.element_count() == 0) return whole;
  if (end > std::ssize(data.bytes) / size_of(*meta.dtype))
    fail("{} does not fit in its {} bytes", whole, data.bytes.size());
  return whole.view(shape, strides, count_in(meta.offset));
}

std::map<std::string, Tensor> read_constants(Entries& entries, const Model& model) {
  std::map<std::string, Tensor> constants;
  for (const std::string kind : {"weights", "constants"}) {
    const std::string table = strformat("data/{0}/model_{0}_config.json", kind);
    if (!entries.has(table)) continue;
    const auto tensors = read_stored_tensors(entries.read(table).bytes);
    for (const auto& [input, name] : model.stored_inputs) {
      const auto found = tensors.find(name);
      if (found == tensors.end()) continue;
      const StoredTensor& stored = found->second;
      constants[input] = at_place([&] { return quote(found->first); },
                                  [&] {
                                    if (stored.is_pickled) fail("Supple never reads pickled data");
                                    const std::string entry = "data/" + kind + "/" + stored.file;
                                    return view_of(entries.read(entry), stored.meta);
                                  });
    }
  }
  for (const auto& [input, name] : model.stored_inputs) {
    if (!constants.contains(input))
      fail("it has no raw data for {}; save it with PyTorch 2.11 or later", quote(name));
  }
  return constants;
}

Graph import_entries(Entries entries) {
  if (entries.has("byteorder") && entries.read("byteorder").bytes != "little")
    fail("its tensors are not little-endian");
  const Model model = read_model(entries.read("models/model.json").bytes);
  Imported imported = import_model(model, {read_constants(entries, model)});
  for (const std::string& name : model.mutations) imported.changed_inputs.push_back(name);
  if (!imported.changed_inputs.empty()) {
    fail("the model changes {} in place, and a program changes nothing; use supple.compile",
         quote(imported.changed_inputs[0]));
  }
  verify(imported.graph);
  return std::move(imported.graph);
}

}  // namespace

Graph import_archive(const MappedFile& file, const std::filesystem::path& path) {
  return at_place([&] { return path.string(); }, [&] { return import_entries(Entries(file)); });
}

}  // namespace supple::aten
