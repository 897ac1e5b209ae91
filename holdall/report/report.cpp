#include "holdall/report/report.h"

#include <fmt/core.h>

#include "holdall/base/text.h"
#include "holdall/base/version.h"
#include "holdall/io/atomic.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall {
namespace {

constexpr std::string_view kStyle =
#include "holdall/model/model.h"
#include "style.inc"
    ;

// The policy lets nothing load or run, whatever the page should come to hold.
constexpr std::string_view kPage = R"(<!doctype html>
<!-- {format} 1 -->
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: Holdall report</title>
<style>
{style}</style>
</head>
<body>
<header><h1><bdi>{name}</bdi></h1>
<p>{task} of <code><bdi>{label}</bdi></code> by {kind}, trained on {rows} rows with {optimizer}</p></header>
<main>
{sections}</main>
<footer>Written by Holdall {version}</footer>
</body>
</html>
)";

std::string page(const detail::ModelState& model, const std::string& name) {
  using detail::html_text;
  using fmt::arg;
  const Schema& schema = model.inference.encoder.schema;
  return fmt::format(fmt::runtime(kPage), arg("format", name_of(detail::OutputKind::report)),
                     arg("name", html_text(name)), arg("style", kStyle),
                     arg("task", schema.is_recommender()                 ? "Recommendation"
                                 : schema.label_count() > 1              ? "Prediction"
                                 : schema.label.task == Task::regression ? "Regression"
                                                                         : "Classification"),
                     arg("label", html_text(schema.item_column ? schema.columns[*schema.item_column].name
                                                               : detail::join(schema.label_texts()))),
                     arg("kind", name_of(model.settings.model.kind)),
                     arg("rows", detail::format_count(model.report.rows)),
                     arg("optimizer", name_of(model.settings.sparse.optimizer)),
                     arg("sections", detail::quality_section(model) + detail::learning_section(model) +
                                         detail::engine_section(model) + detail::table_section(model)),
                     arg("version", version()));
}

void write_page(const detail::ModelState& model, const std::string& name, const std::filesystem::path& path) {
  detail::check_output(path, detail::OutputKind::report);
  detail::write_atomically(path, page(model, name));
}

}  // namespace

void write_report(const Model& model, const std::filesystem::path& file) {
  write_page(model.state(), file.stem(), file);
}

std::filesystem::path write_report(const std::filesystem::path& folder) {
  const auto model = detail::read_model(folder, {.optimizer_state = false}, detail::Weights::verify_if_whole);
  std::filesystem::path path = folder / detail::kReportFile;
  write_page(*model, std::filesystem::canonical(folder).filename(), path);
  return path;
}

}  // namespace holdall
