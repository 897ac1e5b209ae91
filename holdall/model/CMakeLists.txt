holdall_library(model
  SOURCES defaults.cpp model.cpp model_loading.cpp model_state.cpp program_settings.cpp recommender.cpp
          recommender_defaults.cpp run_identity.cpp serve_options.cpp server_training.cpp settings.cpp
          train.cpp training_log.cpp training_run.cpp warm_start.cpp inference/evaluation.cpp
          inference/forward_pass.cpp inference/inference_model.cpp inference/model_tables.cpp
          inference/prediction.cpp inference/stored_rows.cpp inference/vocabulary_file.cpp
          lists/item_ranker.cpp lists/list_job.cpp lists/list_maker.cpp lists/ranking_evaluation.cpp
          lists/reranker.cpp lists/tower_lookup.cpp network/dense_adam.cpp network/dense_kernels.cpp
          network/growth.cpp network/interactions.cpp network/layers.cpp network/matrix.cpp
          network/network.cpp network/ranking_kernels.cpp network/user_tower.cpp objective/calibration.cpp
          objective/objective.cpp objective/ranking_scorer.cpp objective/scorer.cpp
          storage/checkpoint_store.cpp storage/dense_table.cpp storage/folder_commit.cpp
          storage/folder_lock.cpp storage/manifest.cpp storage/model_export.cpp storage/model_files.cpp
          storage/model_folder.cpp storage/model_saving.cpp storage/rejected_days.cpp storage/report_json.cpp
          storage/schema_json.cpp storage/sealed_json.cpp storage/server_saves.cpp storage/stored_model.cpp
          storage/stored_tensors.cpp training/checkpointer.cpp training/dense_update.cpp
          training/disk_check.cpp training/epochs.cpp training/example_checksums.cpp
          training/first_weights.cpp training/group_coordinator.cpp training/label_learner.cpp
          training/monitors.cpp training/negative_sampler.cpp training/ranking_batch.cpp
          training/ranking_learner.cpp training/sampled_softmax.cpp training/server_coordinator.cpp
          training/spectral_start.cpp training/trainer.cpp training/verdict.cpp
          inference/importance.cpp network/multi_label.cpp objective/label_scorer.cpp
          inference/distinct_batch.cpp network/field_kernels.cpp network/field_pass.cpp
          network/product_kernels.cpp training/id_hiding.cpp training/weight_average.cpp
  PUBLIC holdall::config holdall::data holdall::embedding holdall::retrieval holdall::sharding
  PRIVATE holdall::io holdall::monitoring holdall_highway nlohmann_json::nlohmann_json)
