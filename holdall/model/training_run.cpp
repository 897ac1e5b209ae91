#include "holdall/model/training_run.h"

#include <algorithm>
#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/io/checksum.h"
#include "holdall/io/stop_signals.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/inference/prediction.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/recommender_defaults.h"
#include "holdall/model/run_identity.h"
#include "holdall/model/storage/folder_commit.h"
#include "holdall/model/storage/model_files.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/rejected_days.h"
#include "holdall/model/training/disk_check.h"
#include "holdall/model/training/epochs.h"
#include "holdall/model/training/example_checksums.h"
#include "holdall/model/training/first_weights.h"
#include "holdall/model/training/label_learner.h"
#include "holdall/model/training/monitors.h"
#include "holdall/model/training/ranking_learner.h"
#include "holdall/model/training/stopwatch.h"
#include "holdall/model/training/verdict.h"
#include "holdall/model/training_log.h"
#include "holdall/model/warm_start.h"

namespace holdall::detail {
namespace {

// Hourly runs fill it in a year.
constexpr std::size_t kMostRememberedRuns = 10'000;

void check_dense_layers_fit(const ModelOptions& options, const Encoder& encoder) {
  // Training keeps two moments and a gradient for each tile.
  const auto network = network_for(options, encoder, form_for(options.kind, encoder.features.size()));
  const std::size_t bytes =
      (network ? network->layout().parameters : UserTower(options).layout().parameters) * sizeof(float);
  if (bytes > memory_limit() / (kMaxTiles + 3))
    fail("the dense layers would take {}, too much to train on this machine; lower model.hidden or model.dim",
         format_bytes(bytes));
}

// It changes no file until `begin_writing`, so that a refusal leaves all as it was.
class TrainingRun {
 public:
  TrainingRun(Coordinator& coordinator, const RunRequest& request)
      : coordinator_(coordinator),
        group_(coordinator.group()),
        request_(request),
        folder_(request.files.out.value_or("")),
        settings_(request.settings),
        monitor_options_(monitors_of_rank(settings_.monitor, coordinator.rank())) {}

  RunOutcome run() {
    while (!prepare()) course_ = Course::start;
    if (course_ == Course::repeat) return {repeat()};
    make_model();
    try {
      train();
      finish();
    } catch (const std::exception&) {
      remove_half_written();
      throw;
    }
    return {model_->report, model_, keeps_start()};
  }

 private:
  bool has_folder() const { return request_.files.out.has_value(); }
  bool has_valid_files() const { return !request_.inputs.valid.empty(); }
  bool is_judged_by_own_rows() const {
    return judges_ != Judges::valid_files && judges_ != Judges::held_back;
  }
  bool keeps_model() const { return has_folder() || request_.returns_model; }
  bool recommends() const { return is_recommender(settings_.model.kind); }
  // A recommender takes up the new histories even where it keeps its weights.
  bool keeps_start() const { return model_->report.best_epoch == 0 && !recommends(); }

  void once(const std::function<void()>& action) {
    coordinator_.once([&] {
      action();
      return "";
    });
  }

  void change_model(const std::function<void()>& change) {
    coordinator_.with_weights(ModelAccess::change, "set_first_weights()", change);
  }

  void look_at_folders() {
    on_all_or_none(group_, "look_at_folders()", [&] {
      Monitors::check(monitor_options_);
      start_.reset();
      if (std::optional<StoredModel> stored = open_starting_model(request_.files)) {
        settings_ = fitted_to(*stored, request_.settings);
        start_ = std::make_unique<StartingModel>(std::move(*stored), settings_.model);
      }
      if (start_) rejected_days_ = read_rejected_days(start_->stored);
      if (!has_folder()) return;
      earlier_ = std::make_unique<EarlierRuns>(request_.files, settings_);
      resumed_reading_ = earlier_->resumed_reading();
      check_names_are_free(folder_);
    });
    inputs_.began_from = start_ ? start_->stored.identity() : "";
    coordinator_.agree("their starting model", inputs_.began_from);
  }

  void choose_course(const std::function<Course()>& choose) {
    on_all_or_none(group_, "choose_course()", [&] { course_ = choose(); });
    coordinator_.agree("what they find in the run's folder", std::to_string(static_cast<int>(course_)));
  }

  // False if the rows must be read again.
  bool prepare() {
    look_at_folders();
    coordinator_.agree("their settings", text_checksum(config::Config<Settings>(settings_).save()));
    Stopwatch watch;
    const distributed::ProcessGroup readers = coordinator_.open_readers();
    std::unique_ptr<Preparation> preparation;
    const PrepareOptions options{.read = settings_.read,
                                 .data = settings_.data,
                                 .columns = settings_.columns,
                                 .seed = static_cast<std::uint64_t>(settings_.train.seed),
                                 .progress = request_.handlers.progress,
                                 .ranks = Ranks(readers),
                                 .looks_ahead = keeps_model(),
                                 .base = start_ ? &start_->encoder : nullptr,
                                 .base_files = start_ ? &start_->auxiliary_files : nullptr,
                                 .resumed = resumed_reading_,
                                 .base_histories = start_ ? start_->histories.get() : nullptr};
    if (!coordinator_.read_together(
            readers, [&] { preparation = std::make_unique<Preparation>(request_.inputs, options); }))
      return false;
    inputs_.rows = preparation->rows_checksum();
    inputs_.valid_rows = preparation->valid_checksum();
    data_.reset();
    // Runs are told apart by their settings too, of which a recommender chooses some by its data.
    if (recommends()) {
      data_ = std::make_unique<TrainingData>(preparation->finish());
      settings_.model = chosen_for(*data_, settings_.model);
    }
    if (earlier_) choose_course([&] { return earlier_->course_for(inputs_); });
    if (course_ == Course::repeat) return true;
    // A day that is tried again is judged as it was before.
    const auto today = std::ranges::find(rejected_days_, inputs_.rows, &RejectedDay::rows);
    judges_ = has_valid_files() ? Judges::valid_files : judges_after({rejected_days_.begin(), today});
    if (!coordinator_.read_together(readers, [&] { finish_reading(*preparation, options.ranks); }))
      return false;
    reading_seconds_ = watch.lap();

    if (course_ == Course::resume) choose_course([&] { return earlier_->confirm(examples_); });
    if (course_ != Course::displace || !resumed_reading_) return true;
    // The rows were read as for that checkpoint, so the run begins again without it.
    examples_ = {};
    begin_writing();
    return false;
  }

  void finish_reading(Preparation& preparation, const Ranks& readers) {
    if (!data_) data_ = std::make_unique<TrainingData>(preparation.finish(!is_judged_by_own_rows()));
    if (course_ == Course::resume || coordinator_.uses_servers())
      examples_ = checksums_of(readers.group(), *data_);
    if (data_->encoder.has_shards() && keeps_model())
      data_->vocabulary_file = gather_vocabularies(data_->encoder, readers, settings_.data.temp_dir);
    coordinator_.share_data(readers, *data_, settings_.data.temp_dir);
  }

  void begin_writing() {
    if (!earlier_) return;
    coordinator_.begin_writing();
    has_begun_writing_ = true;
    once([&] {
      finish_commit(folder_);
      if (earlier_->has_stale_checkpoint()) earlier_->store.remove_checkpoint();
      if (course_ == Course::displace) earlier_->store.set_aside();
      earlier_->store.remove_leftovers();
      if (!earlier_->remark.empty())
        log(course_ == Course::repeat ? LogLevel::info : LogLevel::warning, earlier_->remark);
    });
  }

  TrainReport repeat() {
    begin_writing();
    TrainReport report;
    on_all_or_none(group_, "read_report()", [&] { report = StoredModel(folder_).report(); });
    report.is_repeat = true;
    report.test.reset();
    if (request_.inputs.test.empty() || (coordinator_.uses_servers() && !coordinator_.leads())) return report;
    const auto model =
        read_model(folder_, {group_, settings_.sharding, false, settings_.data.temp_dir, settings_.device});
    report.test =
        evaluate_inputs(model->inference, request_.inputs.test, settings_.read, request_.handlers.progress);
    return report;
  }

  ModelConstants choose_constants() const {
    if (recommends()) return {{OutputScale()}};
    if (start_) return start_->stored.manifest().constants;
    const Encoder& encoder = data_->encoder;
    ModelConstants constants{.form = course_ == Course::resume
                                         ? earlier_->resumed_form()
                                         : form_for(settings_.model.kind, encoder.features.size())};
    for (const auto [mean, deviation] : data_->labels)
      constants.outputs.push_back(Objective::output_for(
          encoder.schema.label_at(constants.outputs.size()).task.value_or(Task{}), mean, deviation));
    return constants;
  }

  void make_model() {
    TrainingData& data = *data_;
    if (coordinator_.leads()) log_data(data, settings_, has_valid_files());
    check_dense_layers_fit(settings_.model, data.encoder);
    std::vector<Rarity> rarity;
    for (std::size_t table = 0; !recommends() && table < data.encoder.tables.size(); ++table)
      rarity.emplace_back(data.encoder.tables[table], settings_.model.kind, settings_.train.hide_ids);
    TableSetup setup = table_setup_for(settings_, data.rows());
    setup.optimizer = optimizer_for(settings_, static_cast<int>(setup.batch_size),
                                    {data.encoder.features.size(), start_ != nullptr});
    setup.random_start = true;
    coordinator_.place(setup);
    ModelConstants constants = choose_constants();
    model_ = std::make_shared<ModelState>(settings_, std::move(data.encoder), std::move(constants), setup);
    InferenceModel& inference = model_->inference;
    inference.vocabulary_file = std::move(data.vocabulary_file);
    model_->training.dense_optimizer.emplace(inference.parameters.size());
    model_->report = {
        .rows = data.rows(),
        .profile = {
            .time = {.reading = reading_seconds_}, .threads = get_num_threads(), .ranks = group_.size()}};
    parts_ = std::make_unique<ModelParts>(model_->parts());
    parts_->adopt(std::move(data.auxiliary_files));
    coordinator_.attach(*parts_);
    if (const Device device = setup.make_tables ? Device() : device_for_tables(settings_.device);
        device.type != "cpu")
      log(LogLevel::info,
          fmt::format("the tables are on {} ({})", to_string(device), describe_device(device)));

    const LearnerOptions options{
        static_cast<int>(setup.batch_size), setup.seed,
        settings_.data.shuffle_rows,        settings_.dense,
        settings_.train.hide_ids,           warmup_steps_for(settings_, data.rows())};
    if (recommends()) inference.histories = data.interactions->all;
    learner_ = recommends() ? make_ranking_learner(*parts_, *data.interactions, options)
                            : make_label_learner(*parts_, data, std::move(rarity), coordinator_, options);
    change_model([&] {
      clear_unknown_rows(inference.tables);
      if (start_) fill_from(*start_, *parts_);
      if (!start_ && course_ != Course::resume) learner_->improve_first_weights();
    });
    if (start_) score_starting_model();
  }

  void score_starting_model() {
    InferenceModel& inference = model_->inference;
    TrainingData& data = *data_;
    if (coordinator_.leads()) log_growth(inference, *start_);
    if (const auto valid = recommends() ? learner_->validate() : std::nullopt)
      start_scores_.valid = valid->metrics;
    if (!data.held_out_at_start) return;
    if (coordinator_.leads() && is_judged_by_own_rows())
      log(LogLevel::warning,
          fmt::format("the last {} days were not taken, so this one is judged by its own rows alone",
                      rejected_days_.size()));
    start_scores_ = score_start(inference, *data.held_out_at_start, judges_, data.has_groups);
    data.held_out_at_start.reset();
    change_model([&] { restart_reused_rows(inference); });
  }

  // Null for a run without a folder.
  std::unique_ptr<Checkpointer> make_checkpointer(const CheckpointOptions& options) {
    if (!earlier_) return nullptr;
    auto checkpointer = std::make_unique<Checkpointer>(
        coordinator_, earlier_->store, *parts_, *data_,
        Checkpoint{parts_->config, inputs_, examples_, resumed_reading_.has_value()});
    checkpointer->options = options;
    return checkpointer;
  }

  RunProgress resume(Checkpointer& checkpointer, const Checkpoint& saved) {
    const RunProgress progress = checkpointer.resume(saved);
    const TrainReport& report = model_->report;
    if (std::ssize(report.epochs) + (progress.of_epoch.rows == 0 ? 0 : 1) > settings_.train.epochs)
      fail("the run that is resumed is already past {} epoch(s); raise --epochs", settings_.train.epochs);
    if (coordinator_.leads())
      log(LogLevel::info, fmt::format("resuming after step {}, in epoch {}", report.profile.time.steps,
                                      report.epochs.size() + 1));
    return progress;
  }

  // What the last run left half written takes room too, so that goes first.
  void check_room(Checkpointer& checkpointer, const Checkpoint* saved) {
    const auto check = [&] {
      finish_commit(folder_);
      earlier_->store.remove_leftovers();
      const std::uint64_t held = saved != nullptr ? earlier_->store.bytes_of(*saved) : 0;
      return check_room_in(folder_, *parts_, checkpointer.options, held) ? "enough" : "";
    };
    checkpointer.options.is_regular = !coordinator_.once(check).empty();
  }

  void train() {
    const TrainOptions& options = settings_.train;
    const bool stops_early = data_->validation_rows() != 0 && options.patience != 0;
    WeightAverage average(coordinator_, model_->inference);
    const bool averages = options.average_weights && !recommends();
    const CheckpointOptions saving{.every = options.checkpoint_every,
                                   .keeps_best = stops_early,
                                   .average = averages ? &average : nullptr};
    if (course_ != Course::resume)
      on_all_or_none(group_, "check_temporary_room()", [&] { check_temporary_room(*parts_, saving); });
    RunProgress progress{.prior = settings_.sparse.prior.value_or(first_prior_for(
                             settings_.model.kind,
                             {model_->inference.encoder.features.size(), start_ != nullptr}, data_->rows()))};
    if (recommends() && stops_early && start_scores_.valid) {
      model_->report.valid = start_scores_.valid;
      coordinator_.keep_as_best();
    }
    const std::unique_ptr<Checkpointer> checkpointer = make_checkpointer(saving);
    const Checkpoint* const saved = course_ == Course::resume ? earlier_->checkpoint() : nullptr;
    if (saved != nullptr) progress = resume(*checkpointer, *saved);
    if (checkpointer) check_room(*checkpointer, saved);
    begin_writing();
    // The run's identity is thus in the present format, whenever it is stopped.
    if (saved != nullptr && !saved->inputs) checkpointer->save(progress);
    model_->report.start = start_scores_.valid;
    if (data_->rows() == 0) return;

    const Monitors configured(monitor_options_);
    std::vector<std::shared_ptr<Observer>> monitors = request_.handlers.monitors;
    for (const auto& some : {configured.stats, configured.capturing})
      monitors.insert(monitors.end(), some.begin(), some.end());
    for (const auto& monitor : monitors) model_->inference.tables.add_observer(monitor);
    if (has_folder()) StopSignals::defer();
    run_epochs({*parts_, *learner_, coordinator_,
                options.checkpoint_every == 0 ? nullptr : checkpointer.get(), saving.average},
               {.epochs = options.epochs,
                .patience = stops_early ? options.patience : 0,
                .validates = data_->validation_rows() != 0,
                .adapts_prior = !settings_.sparse.prior && !recommends(),
                .on_progress = request_.handlers.progress,
                .on_epoch = request_.handlers.epoch},
               progress);
    for (const auto& monitor : monitors) model_->inference.tables.remove_observer(*monitor);
    warn_of_idle_monitors(monitor_options_, model_->report.profile.time.steps);
  }

  // Why the starting model stays, or empty.
  std::string objection() const {
    const TrainReport& report = model_->report;
    if (!start_ || recommends()) return "";
    if (report.epochs.empty()) return "no rows are left to train on";
    if (!report.valid)
      return settings_.data.holdout == 0 ? ""
                                         : "there are too few rows to hold any back, and so none to judge by";
    return coordinator_.with_model(ModelAccess::read, [&] {
      return objection_to(model_->inference, report.valid.value_or(Metrics()), start_scores_, data_->held_out,
                          judges_);
    });
  }

  void finish() {
    TrainReport& report = model_->report;
    if (const std::string reason = objection(); !reason.empty()) {
      if (coordinator_.leads()) log(LogLevel::warning, "keeping the starting model: " + reason);
      report.best_epoch = 0;
      report.valid = start_scores_.valid;
      report.test = start_scores_.test;
      report.profile.held_out = {};
    } else {
      if (report.valid) learner_->warn_if_useless(*report.valid);
      if (std::optional<Evaluation> evaluation = learner_->test()) {
        report.test = evaluation->metrics;
        report.profile.held_out = std::move(evaluation->profile);
      }
      if (keeps_model()) learner_->explain(report.profile.held_out);
    }
    learner_.reset();
    model_->training.run = record();
    if (!has_folder()) return;
    try {
      save();
    } catch (const std::exception&) {
      if (coordinator_.leads()) request_.on_unsaved ? request_.on_unsaved(report) : log_scores(report);
      throw;
    }
  }

  RunRecord record() const {
    RunRecord run{inputs_};
    if (const std::optional<RunRecord> before = start_ ? start_->stored.manifest().run : std::nullopt) {
      run.earlier_rows = before->earlier_rows;
      if (before->was_accepted) run.earlier_rows.push_back(before->inputs.rows);
      if (run.earlier_rows.size() > kMostRememberedRuns) run.earlier_rows.erase(run.earlier_rows.begin());
    }
    run.was_accepted = !keeps_start();
    return run;
  }

  void save() {
    if (!keeps_start()) {
      coordinator_.with_model(ModelAccess::read, [&] {
        commit_model(group_, folder_,
                     [&](const std::filesystem::path& staged) { write_model_files(*parts_, staged); });
        return "";
      });
    } else if (!is_in_place(request_.files)) {
      once([&] {
        commit_model({}, folder_, [&](const std::filesystem::path& staged) {
          write_copied_files(start_->stored, *parts_, staged);
        });
      });
    }
    once([&] {
      write_rejected_days(folder_, rejected_days_now());
      earlier_->store.remove_checkpoint();
    });
  }

  std::vector<RejectedDay> rejected_days_now() const {
    if (!keeps_start()) return {};
    std::vector<RejectedDay> days = rejected_days_;
    // A day that is too small to tell anything counts only if it was to speak for itself.
    if ((start_scores_.fails || is_judged_by_own_rows()) &&
        std::ranges::count(days, inputs_.rows, &RejectedDay::rows) == 0)
      days.push_back({inputs_.rows, start_scores_.fails == true});
    return days;
  }

  // Only a process that trains alone knows that nobody else is still writing.
  void remove_half_written() const {
    try {
      if (earlier_ && group_.size() == 1 && !coordinator_.uses_servers() && has_begun_writing_)
        earlier_->store.remove_leftovers();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run removes them
    }
  }

  Coordinator& coordinator_;
  const distributed::ProcessGroup& group_;
  const RunRequest& request_;
  const std::filesystem::path folder_;
  Settings settings_;
  const MonitorOptions monitor_options_;

  std::unique_ptr<StartingModel> start_;
  std::unique_ptr<EarlierRuns> earlier_;
  std::optional<ResumedReading> resumed_reading_;
  RunInputs inputs_;
  /// Empty unless they were needed.
  ExampleChecksums examples_;
  Course course_ = Course::start;
  bool has_begun_writing_ = false;

  std::unique_ptr<TrainingData> data_;
  double reading_seconds_ = 0;
  std::shared_ptr<ModelState> model_;
  std::unique_ptr<ModelParts> parts_;
  std::unique_ptr<Learner> learner_;
  std::vector<RejectedDay> rejected_days_;
  Judges judges_ = Judges::held_back;
  StartScores start_scores_;
};

}  // namespace

void check_needs_folder(const RunRequest& request) {
  if (request.files.out) return;
  if (request.files.resumes) fail("--resume needs --out, the folder with the run's checkpoint");
  if (request.settings.train.checkpoint_every.value_or(0) != 0)
    fail("train.checkpoint_every needs --out, the folder for the checkpoints");
}

RunOutcome run_training(Coordinator& coordinator, const RunRequest& request) {
  if (const auto& folder = request.files.out) {
    check_monitor_paths(request.settings.monitor, *folder);
    for (const Paths* paths : {&request.files.train, &request.files.valid, &request.files.test}) {
      for (const std::filesystem::path& path : *paths) {
        if (std::error_code ignored; std::filesystem::is_directory(path, ignored) &&
                                     std::filesystem::equivalent(path, *folder, ignored))
          fail("all files in {} are read as data, so the model needs another folder", display(path));
      }
    }
    coordinator.agree("--resume", request.files.resumes ? "yes" : "no");
    coordinator.take_folder(*folder);
  }
  return TrainingRun(coordinator, request).run();
}

TrainingInputs inputs_of(const TrainFiles& files) {
  return {inputs_of(files.train), inputs_of(files.valid), inputs_of(files.test), inputs_of(files.join)};
}

}  // namespace holdall::detail
