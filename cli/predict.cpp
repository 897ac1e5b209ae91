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

std::vector<HeldText> held_texts(std::size_t count, const std::string& temp_dir) {
  std::vector<HeldText> texts;
  texts.reserve(count);
  while (texts.size() < count) texts.emplace_back(temp_dir);
  return texts;
}

void print_array(const HeldText& items) {
  print("[");
  items.release();
  print("]");
}

void print_arrays(std::span<const std::string> names, std::span<const HeldText> arrays) {
  print("{");
  for (std::size_t index = 0; index < names.size(); ++index) {
    print((index == 0 ? "" : ", ") + json_string(names[index]) + ": ");
    print_array(arrays[index]);
  }
  print("}");
}

void run_predict(Invocation& invocation) {
  const detail::ProgramSettings settings = invocation.config.values();
  const std::vector<std::string>& keep = invocation.all("--keep");
  const bool json = invocation.has("--json");
  for (const std::string& column : keep) {
    if (json && std::ranges::count(keep, column) > 1)
      detail::fail("--keep names {} twice, and with --json a column is a key", detail::quote(column));
  }
  const std::optional<Model> loaded = load_in_job(invocation);
  if (!loaded) return;
  const Model& model = *loaded;
  const ReadOptions read = detail::read_options_for(model, invocation.config);
  const std::size_t labels = model.schema().label_count();
  HeldText lines(settings.data.temp_dir);
  std::vector<HeldText> kept = held_texts(keep.size(), settings.data.temp_dir);
  std::vector<HeldText> by_label = held_texts(labels, settings.data.temp_dir);
  std::int64_t rows = 0;
  const auto add_value = [&](float value, std::size_t label, const char* separator) {
    const bool is_skipped = std::isnan(value) && read.skip_bad_lines;
    if (!std::isfinite(value) && !is_skipped)
      detail::fail("the prediction for row {} overflows; its values are too large", rows);
    if (!json) return lines.add("{}{}", value, label + 1 == labels ? '\n' : ',');
    is_skipped ? by_label[label].add("{}null", separator) : by_label[label].add("{}{}", separator, value);
  };
  const auto consume = [&](const Predictions& predictions) {
    if (invocation.group.rank() != 0) return;
    const std::string* cell = predictions.kept.data();
    for (std::size_t first = 0; first < predictions.values.size(); first += labels) {
      const char* separator = rows++ == 0 ? "" : ", ";
      for (HeldText& column : kept)
        json ? column.add("{}{}", separator, json_string(*cell++)) : lines.add("{},", csv_cell(*cell++));
      for (std::size_t label = 0; label < labels; ++label)
        add_value(predictions.values[first + label], label, separator);
    }
  };
  model.predict(invocation.paths("DATA"), read, keep, consume, invocation.progress.handler());
  invocation.progress.clear();
  if (invocation.group.rank() != 0) return;
  if (!json) return lines.release();
  print(fmt::format(R"({{"rows": {}, "predictions": )", rows));
  labels == 1 ? print_array(by_label.front()) : print_arrays(model.schema().label_texts(), by_label);
  print(", \"kept\": ");
  print_arrays(keep, kept);
  print("}\n");
}

}  // namespace

Command predict_command() {
  return {"predict",
          "Print each row's prediction in order, with a column for each label",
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
