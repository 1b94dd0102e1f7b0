#include "codegen/cpu/link.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <vector>

#include "base/integers.h"
#include "base/memory.h"

namespace supple {
namespace {

template <class Record>
std::vector<Record> records(std::string_view object, size_t offset, size_t bytes) {
  SUPPLE_ASSERT(offset + bytes <= object.size());
  std::vector<Record> result(bytes / sizeof(Record));
  std::memcpy(result.data(), object.data() + offset, bytes);
  return result;
}

template <class Record>
std::vector<Record> contents(std::string_view object, const Elf64_Shdr& section) {
  return records<Record>(object, section.sh_offset, section.sh_size);
}

/// The four bytes at a place, made to refer to what lies `distance` bytes from it.
std::uint32_t relocated(std::uint32_t word, Elf64_Xword type, std::int32_t distance) {
  const auto bits = static_cast<std::uint32_t>(distance);
  if (type == R_X86_64_PC32) return bits;
  SUPPLE_ASSERT(type == R_AARCH64_ADR_PREL_LO21 ||
                (type == R_AARCH64_LD_PREL_LO19 && bits % 4 == 0));
  SUPPLE_ASSERT(std::abs(distance) < 1 << 20);
  // Both instructions take the distance in words at bit 5, and `adr` the odd bytes at bit 29.
  return word | (bits >> 2 & 0x7ffff) << 5 | (bits & 3) << 29;
}

}  // namespace

std::string link_image(std::string_view object) {
  const Elf64_Ehdr header = records<Elf64_Ehdr>(object, 0, sizeof header)[0];
  const auto sections =
      records<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));

  std::string image;
  std::map<size_t, int64_t> starts;
  for (const Elf64_Xword wanted : {SHF_ALLOC | SHF_EXECINSTR, SHF_ALLOC}) {
    for (size_t number = 0; number < sections.size(); ++number) {
      const Elf64_Shdr& section = sections[number];
      if (section.sh_type != SHT_PROGBITS ||
          (section.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != wanted)
        continue;
      SUPPLE_ASSERT(section.sh_addralign <= buffer_alignment &&
                    (section.sh_flags & SHF_WRITE) == 0);
      image.resize(starts[number] = round_up(std::ssize(image), buffer_alignment));
      image += object.substr(section.sh_offset, section.sh_size);
    }
  }

  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || !starts.contains(section.sh_info)) continue;
    const Elf64_Shdr& table = sections.at(section.sh_link);
    const auto symbols = contents<Elf64_Sym>(object, table);
    for (const Elf64_Rela& relocation : contents<Elf64_Rela>(object, section)) {
      const Elf64_Sym& symbol = symbols.at(ELF64_R_SYM(relocation.r_info));
      if (!starts.contains(symbol.st_shndx)) {
        const std::string_view name =
            object.substr(sections.at(table.sh_link).sh_offset + symbol.st_name);
        fail_internally(strformat("a kernel calls {}", name.substr(0, name.find('\0'))));
      }
      const size_t place = starts.at(section.sh_info) + relocation.r_offset;
      const auto distance = static_cast<std::int32_t>(starts.at(symbol.st_shndx) + symbol.st_value +
                                                      relocation.r_addend - place);
      std::uint32_t word = records<std::uint32_t>(image, place, sizeof word)[0];
      word = relocated(word, ELF64_R_TYPE(relocation.r_info), distance);
      std::memcpy(&image[place], &word, sizeof word);
    }
  }
  return image;
}

}  // namespace supple
