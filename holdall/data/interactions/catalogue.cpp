#include "holdall/data/interactions/catalogue.h"

#include <algorithm>

#include "holdall/data/interactions/histories.h"

namespace holdall::detail {
namespace {

std::vector<const SideFile*> files_of_items(const Encoder& encoder) {
  std::vector<const SideFile*> files;
  for (std::size_t join = 0; join < encoder.side_files.size(); ++join) {
    if (encoder.schema.joins[join].key_column == encoder.schema.item_column)
      files.push_back(encoder.side_files[join].get());
  }
  return files;
}

std::vector<std::uint64_t> keys_of_all_items(const Encoder& encoder) {
  const Vocabulary& logged = items_of(encoder);
  std::vector<std::uint64_t> others;
  for (const SideFile* file : files_of_items(encoder))
    std::ranges::copy_if(file->keys.keys(), std::back_inserter(others),
                         [&](std::uint64_t key) { return logged.row(key) == 0; });
  std::ranges::sort(others);
  std::vector<std::uint64_t> keys = logged.keys();
  std::ranges::unique_copy(others, std::back_inserter(keys));
  return keys;
}

}  // namespace

Catalogue::Catalogue(const Encoder& encoder)
    : keys_(keys_of_all_items(encoder)),
      features_(encoder, encoder.schema.item_column.value_or(0), keys_.keys()) {}

std::vector<std::string> Catalogue::texts(const Encoder& encoder, std::vector<std::string> logged) const {
  logged.resize(size());
  for (const SideFile* file : files_of_items(encoder)) {
    std::vector<std::string> its = file->key_texts(encoder.schema);
    for (std::size_t row = 0; row < its.size(); ++row)
      logged[keys_.row(file->keys.keys()[row]) - 1] = std::move(its[row]);
  }
  return logged;
}

}  // namespace holdall::detail
