#include <fmt/core.h>

#include "holdall/base/rank.h"
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"
#include "holdall/monitoring/report_text.h"
#include "holdall/monitoring/reporters.h"

namespace holdall {

using detail::Fixed;
using detail::nanoseconds_of;
using detail::OutputKind;

struct JsonLinesReporter::Impl {
  /// The text of an operator's lines that never changes: its start, and each table's.
  struct Constants {
    std::string line;
    std::vector<std::string> tables;
  };

  const Constants& constants_of(const std::shared_ptr<const OperatorInfo>& info) {
    if (const auto found = constants.find(info); found != constants.end()) return found->second;
    std::erase_if(constants, [](const auto& entry) { return entry.first.expired(); });
    Constants& made = constants[info];
    made.line = fmt::format(R"({{"format":"{}","version":1,"rank":{},"operator":{},"step":)",
                            name_of(OutputKind::stats), rank, detail::json_string(info->name));
    for (std::size_t table = 0; table < info->tables.size(); ++table) {
      made.tables.push_back(fmt::format(R"({}{{"name":{},"memory_bytes":{},"ids":)", table == 0 ? "" : "},",
                                        detail::json_string(info->tables[table].name),
                                        info->memory_bytes[table]));
    }
    return made;
  }

  int rank;
  detail::TextFile file;
  std::map<std::weak_ptr<const OperatorInfo>, Constants, std::owner_less<>> constants;
};

JsonLinesReporter::JsonLinesReporter(const std::filesystem::path& path, std::int64_t interval)
    : StatsReporter(interval, "the JSON Lines reporter"),
      impl_(new Impl{rank_from_environment().rank,
                     detail::TextFile(detail::prepare_output(path, OutputKind::stats))}) {}

JsonLinesReporter::~JsonLinesReporter() = default;

void JsonLinesReporter::report(const StepStats& stats) {
  const Impl::Constants& constants = impl_->constants_of(stats.info);
  detail::TextFile& file = impl_->file;
  file << constants.line << stats.step << R"(,"time":)"
       << Fixed{nanoseconds_of(stats.forward.began) / 1000, 6} << R"(,"forward_ms":)"
       << Fixed{nanoseconds_of(stats.forward.milliseconds), 6} << R"(,"backward_ms":)";
  const std::optional<double> backward_ms = stats.backward_ms();
  backward_ms ? file << Fixed{nanoseconds_of(*backward_ms), 6} : file << "null";
  file << R"(,"tables":[)";
  for (std::size_t table = 0; table < stats.ids.size(); ++table) {
    file << constants.tables[table] << stats.ids[table] << R"(,"distinct_rows":)";
    stats.distinct_rows.empty() ? file << "null" : file << stats.distinct_rows[table];
    file << R"(,"bad_ids":)" << stats.bad_ids[table];
  }
  file << "}]}\n";
  file.end_piece();
}

void JsonLinesReporter::write_out() { impl_->file.write(); }

}  // namespace holdall
