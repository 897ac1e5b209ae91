// Internal: the saves of one set of tables, in a server's folder. docs/parameter-server.md has the format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace holdall::detail {

/// Every server writes its files in a folder of a new generation. The save exists once the first server's
/// index names that generation.
class TableSaves {
 public:
  struct Index {
    std::string generation;
    std::int64_t step = 0;
    std::string shapes;
  };

  /// Throws ValueError for a bad name, or if the server has no folder.
  TableSaves(const std::filesystem::path& server_folder, const std::string& tables, const std::string& save);

  std::filesystem::path files(const std::string& generation) const;
  std::optional<Index> read_index() const;
  /// Returns the generation that the index named before, or an empty text.
  std::string commit(const Index& index) const;

 private:
  std::string current_generation() const;

  std::filesystem::path folder_;
  std::string save_;
};

}  // namespace holdall::detail
