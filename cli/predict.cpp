#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/io/file.h"
#include "holdall/io/quoting.h"
#include "holdall/model/model.h"

namespace holdall::cli {
namespace {

using detail::json_string;

// Text that waits on disk until the whole input has been read, so that a bad line leaves no half of a result.
class HeldText {
 public:
  explicit HeldText(const std::string& temp_dir) : temp_dir_(temp_dir) {}

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(tail_), format, std::forward<Args>(args)...);
    if (tail_.size() < kPiece) return;
    if (!file_) file_ = detail::File::temporary(temp_dir_);
    file_->write(tail_);
    tail_.clear();
  }

  void release() const {
    const std::uint64_t size = file_ ? file_->size() : 0;
    for (std::uint64_t done = 0; file_ && done < size; done += kPiece) {
      std::string piece(std::min<std::uint64_t>(kPiece, size - done), '\0');
      file_->read_at(done, std::as_writable_bytes(std::span(piece)));
      print(piece);
    }
    print(tail_);
  }

 private:
  static constexpr std::size_t kPiece = std::size_t{1} << 20;

  std::filesystem::path temp_dir_;
  std::optional<detail::File> file_;
  std::string tail_;
};

void run_predict(Invocation& invocation) {
  const detail::ProgramSettings settings = invocation.config.values();
  const std::vector<std::string>& keep = invocation.all("--keep");
  const bool json = invocation.has("--json");
  for (const std::string& column : keep) {
    if (json && std::ranges::count(keep, column) > 1)
      detail::fail("--keep names {} twice, and with --json a column is a key", detail::quote(column));
  }
  HeldText values(settings.data.temp_dir);
  std::vector<HeldText> kept;
  kept.reserve(keep.size());
  for (std::size_t column = 0; column < keep.size(); ++column) kept.emplace_back(settings.data.temp_dir);
  const Model model = load_in_job(invocation);
  const ReadOptions read = detail::read_options_for(model, invocation.config);
  std::int64_t rows = 0;
  const auto consume = [&](const Predictions& predictions) {
    if (invocation.group.rank() != 0) return;
    const std::string* cell = predictions.kept.data();
    for (const float value : predictions.values) {
      const char* separator = rows++ == 0 ? "" : ", ";
      for (HeldText& column : kept) {
        if (json) {
          column.add("{}{}", separator, json_string(*cell++));
        } else {
          values.add("{},", csv_cell(*cell++));
        }
      }
      if (std::isnan(value) && read.skip_bad_lines) {
        values.add("{}{}", json ? separator : "", json ? "null" : "nan\n");
        continue;
      }
      if (!std::isfinite(value))
        detail::fail("the prediction for row {} overflows; its values are too large", rows);
      values.add("{}{}{}", json ? separator : "", value, json ? "" : "\n");
    }
  };
  model.predict(invocation.paths("DATA"), read, keep, consume, invocation.progress.handler());
  invocation.progress.clear();
  if (invocation.group.rank() != 0) return;
  if (!json) return values.release();

  print(fmt::format("{{\"rows\": {}, \"predictions\": [", rows));
  values.release();
  print("], \"kept\": {");
  for (std::size_t column = 0; column < keep.size(); ++column) {
    print((column == 0 ? "" : ", ") + json_string(keep[column]) + ": [");
    kept[column].release();
    print("]");
  }
  print("}}\n");
}

}  // namespace

Command predict_command() {
  return {"predict",
          "Print one prediction for each row, in order",
          "  holdall predict run new.csv > scores.txt\n"
          "  holdall predict run new.csv --keep user_id --keep item_id > scores.csv",
          {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`"},
           {"DATA", Arity::at_least_one, "FILE",
            "Files with the training data's columns; the label may be absent"},
           {"--keep", Arity::repeated, "COLUMN", "Print this column before the prediction, as CSV"},
           replacing_join_argument()},
          {"read", "distributed", "sharding", "data.temp_dir"},
          run_predict};
}

}  // namespace holdall::cli
