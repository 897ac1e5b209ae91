// The trainer and its models.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "holdall/distributed/group_state.h"
#include "holdall/model/inference/prediction.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/schema_json.h"
#include "holdall/model/train.h"
#include "holdall/model/training_run.h"
#include "holdall/model/warm_start.h"
#include "holdall/report/report.h"
#include "python/bindings/model_calls.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using Wait = nb::call_guard<Waiting>;

Model train_model(const TrainFiles& files, const detail::TrainingInputs& inputs, const nb::dict& values,
                  const nb::callable& on_epoch, const nb::object& on_progress,
                  const std::vector<SharedObserver>& monitors, const distributed::ProcessGroup& group) {
  const auto settings = config::Codec<detail::ProgramSettings>::decode(to_values(values));
  if (settings.servers != detail::ServerOptions{})
    throw ValueError(
        "the servers settings are for the command `holdall train`; in Python use RemoteEmbeddingTables");
  const auto report_epoch = [&](const EpochReport& epoch) {
    Postponement::catch_up();
    with_gil([&] { on_epoch(dump(detail::to_json(epoch))); });
  };
  const auto show = [&](const Progress& progress) {
    with_gil([&] { on_progress(to_text(progress.stage), progress.share, progress.rows); });
  };
  TrainHandlers handlers{on_progress.is_none() ? interruptible() : interruptible(show), report_epoch};
  for (const SharedObserver& monitor : monitors) handlers.monitors.push_back(monitor.observer);
  const Waiting waiting;
  // Monitors hold their locks when they call Python, so those calls wait for the step's end.
  const Postponement postponement;
  try {
    Model model = detail::train_for_model(group, {files, inputs, settings, handlers});
    Postponement::catch_up();
    return model;
  } catch (const Error&) {
    Postponement::catch_up();
    throw;
  }
}

// A call that never starts on one rank must fail on the others too.
void refuse_call(const Model& model, const std::string& reason) {
  const distributed::ProcessGroup& group = model.state().inference.group;
  if (group.size() > 1) detail::GroupState::of(group).refuse(reason);
}

ReadOptions read_options_on_ranks(const Model& model, const nb::dict& values) {
  try {
    return read_options(model, values);
  } catch (const std::exception& error) {
    refuse_call(model, error.what());
    throw;
  }
}

Result<float> predict(const Model& model, const detail::Inputs& inputs, const nb::dict& values) {
  const ReadOptions read = read_options_on_ranks(model, values);
  std::vector<float> all;
  {
    const Waiting waiting;
    const auto keep = [&](const Predictions& some) {
      all.insert(all.end(), some.values.begin(), some.values.end());
    };
    detail::predict_inputs(model.state().inference, inputs, read, {}, keep, interruptible());
  }
  return adopt(std::move(all));
}

std::string evaluate(const Model& model, const detail::Inputs& inputs, const nb::dict& values,
                     const std::string& group, bool importance) {
  const ReadOptions read = read_options_on_ranks(model, values);
  const Waiting waiting;
  return dump(detail::to_json(
      detail::evaluate_inputs(model.state().inference, inputs, read, interruptible(), {group, importance})));
}

Model load_model(const std::filesystem::path& folder, const distributed::ProcessGroup& group,
                 const nb::dict& sharding, bool optimizer_state, const std::filesystem::path& temp_dir,
                 const std::string& device, std::vector<detail::JoinInput> joins) {
  const LoadOptions options{group, config::Codec<ShardingOptions>::decode(to_values(sharding)),
                            optimizer_state, temp_dir, device};
  const Waiting waiting;
  return Model(detail::read_model(folder, options, detail::Weights::load, std::move(joins)));
}

void export_model(const Model& model, const std::filesystem::path& folder,
                  const std::optional<std::string>& precision, bool ids) {
  ExportOptions options{.ids = ids};
  if (precision) options.precision = choice<RowFormat>("precision", *precision);
  const Waiting waiting;
  model.export_to(folder, options);
}

std::tuple<nb::list, std::int64_t, Result<float>, Result<float>> vectors_of(const Model& model,
                                                                            const std::string& table) {
  TableVectors result;
  {
    const Waiting waiting;
    result = model.vectors(table);
  }
  nb::list ids;
  for (const std::optional<std::string>& id : result.ids)
    id ? ids.append(to_text(*id)) : ids.append(nb::none());
  return {ids, result.dim, adopt(std::move(result.vectors)), adopt(std::move(result.linear_weights))};
}

nb::dict holds_lists(const Model& model) {
  nb::dict by_name;
  for (const detail::RequestColumn& column : detail::request_columns(model.schema()))
    by_name[to_text(column.name)] = column.takes_lists;
  return by_name;
}

nb::dict settings_of(const Model& model) {
  return to_dict(config::Config<Settings>(model.settings()).flat());
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<detail::JoinInput>(module, "JoinInput").def(nb::init<detail::Inputs, std::string>());
  nb::class_<Model>(module, "Model")
      .def_static("load", load_model, "folder"_a, "group"_a, "sharding"_a, "optimizer_state"_a, "temp_dir"_a,
                  "device"_a, "joins"_a)
      .def("save", &Model::save, "folder"_a, Wait())
      .def("export", export_model, "folder"_a, "precision"_a.none(), "ids"_a)
      .def("vectors", vectors_of, "table"_a)
      .def("predict", predict, "inputs"_a, "settings"_a)
      .def("evaluate", evaluate, "inputs"_a, "settings"_a, "group"_a, "importance"_a)
      .def("refuse", refuse_call, "reason"_a, Wait())
      .def("labels", [](const Model& model) { return dump(model.schema().label_texts()); })
      .def("ranks", [](const Model& model) { return model.state().inference.group.size(); })
      .def("write_report", nb::overload_cast<const Model&, const std::filesystem::path&>(write_report),
           "file"_a, Wait())
      .def("settings", settings_of)
      .def("is_recommender", [](const Model& model) { return model.schema().is_recommender(); })
      .def("holds_lists", holds_lists)
      .def("report", [](const Model& model) { return dump(detail::to_json(model.report())); })
      .def("schema", [](const Model& model) { return dump(detail::to_json(model.schema())); });
  nb::class_<detail::TrainingInputs>(module, "TrainingInputs")
      .def(nb::init<detail::Inputs, detail::Inputs, detail::Inputs, std::vector<detail::JoinInput>>());
  nb::class_<TrainFiles>(module, "TrainFiles")
      .def(nb::init<>())
      .def_rw("out", &TrainFiles::out)
      .def_rw("resumes", &TrainFiles::resumes)
      .def_rw("init_from", &TrainFiles::init_from);
  module.def("inherited_settings",
             [](const TrainFiles& files, const std::string& user, const std::string& item) {
               return to_dict(detail::inherited_settings(files, {.user = user, .item = item}));
             });
  module.def("train", train_model, "files"_a, "inputs"_a, "settings"_a, "on_epoch"_a, "on_progress"_a.none(),
             "monitors"_a, "group"_a);
  module.def("write_report", nb::overload_cast<const std::filesystem::path&>(write_report), "folder"_a,
             Wait());
}

}  // namespace holdall::python
