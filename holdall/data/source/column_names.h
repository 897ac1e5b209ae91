// Internal: the names of columns, and what they say.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "holdall/data/schema.h"

namespace holdall::detail {

std::vector<std::string> names_of(const Schema& schema);

/// Such as c1, c2 and c3.
std::vector<std::string> numbered_names(std::string_view prefix, std::size_t count);

inline constexpr std::size_t kCriteoNumbers = 13;
inline constexpr std::size_t kCriteoCategories = 26;
/// The label, I1 to I13, and C1 to C26.
std::vector<std::string> criteo_names();

/// The names in a header line, with a stand-in for each empty one. Throws if a name occurs twice.
std::vector<std::string> header_names(std::vector<std::string> cells, const std::string& file);

/// Lowercase, with composed accents, and without RecBole's type, as in "Rating:float".
std::string plain_name(std::string_view name);

/// Finds a name as it is written, or else the only one that differs from it just in case or type.
class NameIndex {
 public:
  explicit NameIndex(std::span<const std::string> names);

  std::optional<std::size_t> find(const std::string& name) const;
  /// Failing that, it takes the name for a column's number from 1.
  std::optional<std::size_t> find_or_count(const std::string& name) const;

 private:
  std::size_t size_;
  std::unordered_map<std::string, std::size_t> exact_;
  /// Unset where several names share one.
  std::unordered_map<std::string, std::optional<std::size_t>> plain_;
};

/// The position of a column given by name, or by its number from 1. `purpose` goes into the error.
std::size_t find_column(std::span<const std::string> names, const std::string& name, std::string_view purpose,
                        const std::string& file);

/// Whether most cells of `row` name the schema's columns. Numbers count only if every cell is such a name.
bool names_columns(std::span<const std::string> row, const Schema& schema);

/// 2 for a name that means "label", 1 for one that often does, and otherwise 0.
int label_name_rank(std::string_view name);

}  // namespace holdall::detail
