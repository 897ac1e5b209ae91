#include <fmt/core.h>

#include <functional>

#include "holdall/base/rank.h"
#include "holdall/base/text.h"
#include "holdall/io/atomic.h"
#include "holdall/io/quiet_signals.h"
#include "holdall/io/quoting.h"
#include "holdall/monitoring/report_text.h"
#include "holdall/monitoring/reporters.h"

namespace holdall {
namespace {

using detail::OutputKind;

// The sums over an operator's reported steps.
struct Totals {
  std::shared_ptr<const OperatorInfo> info;
  std::int64_t last_step = 0;
  std::int64_t forwards = 0;
  std::int64_t backwards = 0;
  double forward_ms = 0;
  double backward_ms = 0;
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> distinct_rows;
  std::vector<std::int64_t> bad_ids;
};

void add_to(std::vector<std::int64_t>& sums, std::span<const std::int64_t> counts, std::size_t tables) {
  sums.resize(tables);
  for (std::size_t table = 0; table < counts.size(); ++table) sums[table] += counts[table];
}

}  // namespace

struct PrometheusReporter::Impl {
  std::string text() const {
    std::string text = fmt::format("# {} 1\n", name_of(OutputKind::metrics));
    using Lines = std::function<void(const std::string& labels, const Totals&)>;
    const auto family = [&](const char* name, const char* type, const char* help, const Lines& lines) {
      text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
      for (const auto& [key, its] : totals)
        lines(fmt::format("rank=\"{}\",operator={}", rank, detail::prometheus_label(key)), its);
    };
    const auto seconds = [&](const char* name, const char* help, double Totals::* sum,
                             std::int64_t Totals::* count) {
      family(name, "summary", help, [&](const std::string& labels, const Totals& its) {
        text += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels, its.*sum / 1000,
                            its.*count);
      });
    };
    const auto by_table = [&](const char* name, const char* type, const char* help, const auto& values_of) {
      family(name, type, help, [&](const std::string& labels, const Totals& its) {
        for (std::size_t table = 0; table < its.info->tables.size(); ++table) {
          text += fmt::format("{}{{{},table={}}} {}\n", name, labels,
                              detail::prometheus_label(its.info->tables[table].name),
                              std::invoke(values_of, its)[table]);
        }
      });
    };
    family("holdall_step", "gauge", "The last reported step.",
           [&](const std::string& labels, const Totals& its) {
             text += fmt::format("holdall_step{{{}}} {}\n", labels, its.last_step);
           });
    seconds("holdall_forward_seconds", "Forward passes of the reported steps.", &Totals::forward_ms,
            &Totals::forwards);
    seconds("holdall_backward_seconds", "Backward passes of the reported steps, with their updates.",
            &Totals::backward_ms, &Totals::backwards);
    by_table("holdall_ids_total", "counter", "Ids in the reported steps.", &Totals::ids);
    by_table("holdall_distinct_rows_total", "counter", "Rows that each reported step updated, added up.",
             &Totals::distinct_rows);
    by_table("holdall_bad_ids_total", "counter", "Ids outside the table in the reported steps.",
             &Totals::bad_ids);
    by_table("holdall_table_memory_bytes", "gauge", "A table with its optimizer state.",
             [](const Totals& its) { return std::span(its.info->memory_bytes); });
    return text;
  }

  int rank;
  std::filesystem::path path;
  std::map<std::string, Totals> totals;
  bool has_news = true;
  detail::WritePace pace;
};

PrometheusReporter::PrometheusReporter(const std::filesystem::path& path, std::int64_t interval)
    : StatsReporter(interval, "the Prometheus reporter"),
      impl_(new Impl{rank_from_environment().rank, detail::prepare_output(path, OutputKind::metrics)}) {}

PrometheusReporter::~PrometheusReporter() = default;

void PrometheusReporter::report(const StepStats& stats) {
  Totals& totals = impl_->totals[stats.info->name];
  if (totals.info != stats.info) totals = {.info = stats.info};
  totals.last_step = std::max(totals.last_step, stats.step);
  ++totals.forwards;
  totals.forward_ms += stats.forward.milliseconds;
  totals.backwards += stats.backward.empty() ? 0 : 1;
  totals.backward_ms += stats.backward_ms().value_or(0);
  add_to(totals.ids, stats.ids, stats.ids.size());
  add_to(totals.distinct_rows, stats.distinct_rows, stats.ids.size());
  add_to(totals.bad_ids, stats.bad_ids, stats.ids.size());
  impl_->has_news = true;
  if (impl_->pace.is_due()) write_out();
}

void PrometheusReporter::write_out() {
  if (!std::exchange(impl_->has_news, false)) return;
  const detail::QuietSignals quiet;
  detail::AtomicFile output(impl_->path);
  output.file().write(impl_->text());
  // Waiting for the disk would stall a step, for figures that the next second replaces.
  output.commit(detail::Durability::none);
  impl_->pace.wrote();
}

}  // namespace holdall
