// Trains a factorisation machine on a synthetic click log, saves it, loads it and scores new rows.
#include <iostream>

#include "holdall/holdall.h"

int main() try {
  const std::filesystem::path folder = "example-run";
  holdall::generate_click_log(folder / "train.tsv", 20000);
  holdall::generate_click_log(folder / "test.tsv", 5000, /*seed=*/1);

  holdall::Settings settings;
  settings.model.kind = holdall::ModelKind::fm;
  settings.train.epochs = 3;
  holdall::train({.train = {folder / "train.tsv"}}, settings).save(folder / "model");

  const holdall::Model model = holdall::Model::load(folder / "model");
  const holdall::Metrics metrics = model.evaluate({folder / "test.tsv"});
  std::cout << "AUC " << metrics.auc << ", first prediction " << model.predict({folder / "test.tsv"}).front()
            << '\n';
  return metrics.auc > 0.6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
