// Internal: the texts behind the keys that the parser makes, so that a model can name its rows.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace holdall::detail {

/// A record is a key, a 32-bit length and the text.
inline void add_id_record(std::string& records, std::uint64_t key, std::string_view text) {
  const auto length = static_cast<std::uint32_t>(text.size());
  records.append(reinterpret_cast<const char*>(&key), sizeof key);
  records.append(reinterpret_cast<const char*>(&length), sizeof length);
  records.append(text);
}

inline std::string_view id_record_text(const char* record) {
  std::uint32_t length = 0;
  std::memcpy(&length, record + sizeof(std::uint64_t), sizeof length);
  return {record + sizeof(std::uint64_t) + sizeof length, length};
}

/// Calls `visit(key, text)`.
template <class Visit>
void for_each_id_record(std::string_view records, const Visit& visit) {
  while (!records.empty()) {
    std::uint64_t key = 0;
    std::memcpy(&key, records.data(), sizeof key);
    const std::string_view text = id_record_text(&records.front());
    visit(key, text);
    records.remove_prefix(text.data() + text.size() - records.data());
  }
}

/// The values of one block, each at least once. One for no columns notes nothing.
class IdLog {
 public:
  explicit IdLog(std::size_t columns = 0) : records(columns), recent_(columns == 0 ? 0 : kRecent) {}

  void note(std::uint64_t key, std::string_view text) {
    const std::uint64_t mark = key + column;
    if (recent_.empty() || recent_[mark % kRecent] == mark) return;
    recent_[mark % kRecent] = mark;
    add_id_record(records[column], key, text);
  }

  /// The one that is being parsed.
  std::size_t column = 0;
  /// By column.
  std::vector<std::string> records;

 private:
  static constexpr std::size_t kRecent = 8192;
  std::vector<std::uint64_t> recent_;
};

}  // namespace holdall::detail
