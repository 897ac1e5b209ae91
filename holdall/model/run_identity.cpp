#include "holdall/model/run_identity.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/warm_start.h"

namespace holdall::detail {
namespace {

Settings settings_in(const Checkpoint& checkpoint, const CheckpointStore& store) {
  config::Config<Settings> settings;
  settings.load(checkpoint.settings, display(store.folder()));
  return settings.values();
}

// They are compared by value, so that a release with more of them knows an older one's run. The rows'
// checksums tell whether the text is the same, whatever its encoding.
std::string difference_in_settings(const Settings& before, const Settings& now, bool stopping_counts) {
  const config::Config<Settings> earlier(before);
  for (const config::Entry& entry : config::Config<Settings>(now).entries()) {
    // With a patience of 0 there is no best epoch to go back to, which makes it another run.
    const bool only_stops =
        entry.key == "train.epochs" ||
        (entry.key == "train.patience" && before.train.patience != 0 && now.train.patience != 0);
    if (!entry.saved || entry.key == "read.encoding" || (only_stops && !stopping_counts)) continue;
    if (const config::Value value = earlier.get(entry.key); value != entry.value)
      return fmt::format("{} = {}, and this one has {}", entry.key, printable(value.to_toml()),
                         printable(entry.value.to_toml()));
  }
  return "";
}

std::string difference_in_inputs(const RunInputs& before, const RunInputs& now) {
  if (before.rows != now.rows) return "other training rows";
  if (before.valid_rows != now.valid_rows) return "other validation rows";
  if (before.began_from == now.began_from) return "";
  return before.began_from.empty() ? "no starting model"
         : now.began_from.empty()  ? "a starting model"
                                   : "another starting model";
}

}  // namespace

EarlierRuns::EarlierRuns(const TrainFiles& files, const Settings& settings)
    : store(files.out.value_or("")),
      folder_(files.out.value_or("")),
      settings_(settings),
      resumes_(files.resumes),
      is_in_place_(is_in_place(files)),
      checkpoint_(store.read()),
      has_model_(is_model_folder(folder_)) {
  try {
    if (has_model_) {
      const StoredModel model(folder_);
      finished_settings_ = stored_settings(model);
      finished_ = model.manifest().run;
    }
  } catch (const Error&) {
    model_error_ = std::current_exception();
  }
  has_stale_checkpoint_ =
      checkpoint_ && finished_ && checkpoint_->inputs == finished_->inputs &&
      difference_in_settings(settings_in(*checkpoint_, store), finished_settings_, true).empty();
  if (has_stale_checkpoint_) checkpoint_.reset();
  if (checkpoint_ && !resumes_)
    fail("{} holds an interrupted run; add --resume to go on with it, or delete that folder to start anew",
         display(store.folder()));
}

std::optional<ResumedReading> EarlierRuns::resumed_reading() const {
  if (!checkpoint_ || !checkpoint_->began_in_version_1) return {};
  if (checkpoint_->report_of_server_saves) return ResumedReading();
  return ResumedReading{store.open(checkpoint_->current).manifest().schema};
}

NetworkForm EarlierRuns::resumed_form() const {
  if (!checkpoint_ || checkpoint_->report_of_server_saves) return {};
  return store.open(checkpoint_->current).manifest().constants.form;
}

std::string EarlierRuns::difference_from_finished(const RunInputs& inputs) const {
  if (!finished_) return "no record of its rows";
  RunInputs before = finished_->inputs;
  // In place, the model that it began from is gone.
  if (is_in_place_) before.began_from = inputs.began_from;
  const std::string difference = difference_in_settings(finished_settings_, settings_, true);
  return difference.empty() ? difference_in_inputs(before, inputs) : difference;
}

Course EarlierRuns::after_difference(const std::string& difference) {
  if (difference.empty()) return Course::resume;
  if (!is_in_place_ || !checkpoint_ || checkpoint_->report_of_server_saves)
    fail("the run in {} had {}; delete that folder to start anew", display(store.folder()), difference);
  remark = fmt::format(
      "setting aside the checkpoint of an unfinished run, which had {}; its model stays in {} until you "
      "delete that folder",
      difference, display(store.folder() / checkpoint_->current.folder));
  return Course::displace;
}

Course EarlierRuns::course_for(const RunInputs& inputs) {
  std::string from_checkpoint;
  if (checkpoint_) {
    if (checkpoint_->inputs) from_checkpoint = difference_in_inputs(*checkpoint_->inputs, inputs);
    if (from_checkpoint.empty())
      from_checkpoint = difference_in_settings(settings_in(*checkpoint_, store), settings_, false);
    if (from_checkpoint.empty()) return Course::resume;
  }
  const std::string from_finished = difference_from_finished(inputs);
  if (from_finished.empty() && (resumes_ || is_in_place_)) {
    remark =
        fmt::format("{} already holds the model of this run, so there is nothing to do", display(folder_));
    return Course::repeat;
  }
  const bool is_last_day = finished_ && finished_->inputs.rows == inputs.rows;
  if (is_in_place_ && resumes_ && finished_ && !is_last_day &&
      std::ranges::count(finished_->earlier_rows, inputs.rows) != 0) {
    remark = fmt::format(
        "an earlier run has trained the model in {} on these rows, so there is nothing to do; to train "
        "on them again, leave out --resume",
        display(folder_));
    return Course::repeat;
  }
  if (checkpoint_) return after_difference(from_checkpoint);
  if (is_in_place_ && is_last_day)
    remark = fmt::format("the model in {} was last trained on these very rows, by a run that had {}",
                         display(folder_), from_finished);
  if (!resumes_ || is_in_place_ || !has_model_) return Course::start;
  if (model_error_) std::rethrow_exception(model_error_);
  fail(
      "the finished run in {0} had {1}, so there is nothing to resume; leave out --resume to replace its "
      "model, or "
      "give --init-from {0} to train it further",
      display(folder_), from_finished);
}

Course EarlierRuns::confirm(const ExampleChecksums& examples) {
  const ExampleChecksums saved = checkpoint_ ? checkpoint_->examples : examples;
  if (saved.train != examples.train)
    return after_difference("other training rows, or the same in another order");
  return after_difference(saved.valid == examples.valid ? "" : "other validation rows");
}

}  // namespace holdall::detail
